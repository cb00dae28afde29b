name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  lanes:
    uses: ./.github/workflows/lanes.yml

  session:
    strategy:
      fail-fast: false
      matrix:
        session: [lint, tests, docs, torch, jax]
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: ./.github/actions/tools
      - run: ci/dev nox -s "$SESSION"
        env:
          SESSION: ${{ matrix.session }}

  hygiene:
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      security-events: write
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: ./.github/actions/tools
      - run: ci/dev invoke hygiene . --format sarif > "$RUNNER_TEMP/hygiene.sarif"
      - if: ${{ !cancelled() }}
        uses: github/codeql-action/upload-sarif@v4
        with:
          sarif_file: ${{ runner.temp }}/hygiene.sarif
          category: hygiene

  lane:
    needs: lanes
    strategy:
      fail-fast: false
      matrix:
        lane: ${{ fromJSON(needs.lanes.outputs.names) }}
    runs-on: ubuntu-24.04
    env:
      LANE: ${{ matrix.lane }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: ./.github/actions/tools
        with:
          lane: ${{ matrix.lane }}
      - run: ci/dev invoke release-test --cudnn "$LANE" --output "build/parts/$LANE"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v6
        with:
          name: part-lane-${{ matrix.lane }}
          path: build/parts

  # All lanes on one card, since only then can their speeds be compared.
  gpu:
    # A fork's code never runs on the project's own machine.
    if: vars.GPU_RUNNER && !github.event.pull_request.head.repo.fork
    runs-on: ${{ vars.GPU_RUNNER }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: ./.github/actions/tools
      - run: ci/dev invoke release-test --require-gpu --output build/parts/on-gpu
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v6
        with:
          name: part-gpu
          path: build/parts

  report:
    needs: [lane, gpu]
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: ./.github/actions/tools
      - uses: actions/download-artifact@v7
        with:
          pattern: part-*
          merge-multiple: true
          path: build/parts
      - run: ci/dev invoke report build/parts/*
      - if: ${{ !cancelled() }}
        run: cat build/results/report/summary.md >> "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v6
        with:
          name: report
          path: build/results/report
