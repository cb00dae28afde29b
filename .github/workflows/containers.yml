name: Containers

on:
  pull_request:
    paths:
      - .github/workflows/containers.yml
      - ci/Dockerfile*
      - ci/constraints.txt
      - ci/cudnn_matrix/container/**
      - ci/cudnn_matrix/wheelhouse/**
      - ci/sdk-lock.json
      - ci/with-index-settings
  # The base image changes with no commit of ours.
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  lanes:
    uses: ./.github/workflows/lanes.yml

  image:
    needs: lanes
    strategy:
      fail-fast: false
      matrix:
        lane: ${{ fromJSON(needs.lanes.outputs.names) }}
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: ./.github/actions/tools
      - run: ci/dev invoke container --cudnn "$LANE" --test
        env:
          LANE: ${{ matrix.lane }}
