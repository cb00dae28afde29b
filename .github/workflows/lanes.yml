# Gives the other workflows their job matrix.
name: Lanes

on:
  workflow_call:
    outputs:
      names:
        description: The lanes of ci/matrix.toml, as a JSON list.
        value: ${{ jobs.read.outputs.names }}

permissions:
  contents: read

jobs:
  read:
    runs-on: ubuntu-24.04
    outputs:
      names: ${{ steps.read.outputs.names }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - id: read
        shell: python
        run: |
          import json, os, tomllib

          with open("ci/matrix.toml", encoding="utf-8-sig") as matrix:
              lanes = list(tomllib.loads(matrix.read())["lanes"])
          with open(os.environ["GITHUB_OUTPUT"], "a") as output:
              print(f"names={json.dumps(lanes)}", file=output)
