name: Benchmark

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

defaults:
  run:
    shell: bash # Named, so that a pipeline fails when any part of it does.

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints.txt
      - uses: ./
        id: gate
        with:
          suite: smoke
          baseline: tests/baseline
      # `--against` reruns the base with this commit's code, so it cannot see a fault in that code.
      - name: Compare with the stored baseline
        env:
          RESULTS: ${{ steps.gate.outputs.results }}
        run: boostbench compare tests/baseline "$RESULTS" | tee -a "$GITHUB_STEP_SUMMARY"
      - name: Replay the built-in optimizers
        run: |
          boostbench run optimizers-ci
          cat results/optimizers-ci/README.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() && steps.gate.outputs.results }}
        with:
          name: results
          path: ${{ steps.gate.outputs.results }}

  tests:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints.txt
      - name: Install OpenMP, which XGBoost and LightGBM need
        if: runner.os == 'macOS'
        run: brew install libomp
      - run: python -m pip install tox && python -m tox -e tests
