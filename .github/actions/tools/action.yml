name: Pinned tools
description: Installs Python and the pinned tools, and for a lane restores its part of the SDK store.
inputs:
  lane:
    description: A lane of ci/matrix.toml.
    default: ""
runs:
  using: composite
  steps:
    - uses: actions/setup-python@v6
      with:
        python-version: "3.12"
        cache: pip
        cache-dependency-path: ci/constraints.txt
    - run: ci/dev invoke --version
      shell: bash

    - if: inputs.lane
      id: store
      uses: actions/cache/restore@v5
      with:
        path: ~/.cache/cudnn-matrix/entries
        key: store-${{ inputs.lane }}-${{ hashFiles('ci/sdk-lock.json') }}
    # Saved at once, so that a lane which then fails does not download it all again.
    - if: inputs.lane && steps.store.outputs.cache-hit != 'true'
      run: ci/dev invoke sdk.fetch --cudnn "$LANE"
      shell: bash
      env:
        LANE: ${{ inputs.lane }}
    - if: inputs.lane && steps.store.outputs.cache-hit != 'true'
      uses: actions/cache/save@v5
      with:
        path: ~/.cache/cudnn-matrix/entries
        key: ${{ steps.store.outputs.cache-primary-key }}

    - if: inputs.lane
      uses: actions/cache@v5
      with:
        path: ~/.cache/cudnn-matrix/compiler-cache
        key: objects-${{ inputs.lane }}-${{ github.sha }}
        restore-keys: objects-${{ inputs.lane }}-
