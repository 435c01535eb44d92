# Copy this file to .github/workflows/ in your repository, and set the repository variable
# BOOSTBENCH_REPOSITORY to the OWNER/NAME of the boostbench repository that you use.
name: Model quality

on: pull_request

permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    env:
      BOOSTBENCH_REPOSITORY: ${{ vars.BOOSTBENCH_REPOSITORY }}
    steps:
      - name: Check the repository variable
        run: ': "${BOOSTBENCH_REPOSITORY:?Set this repository variable to OWNER/NAME.}"'
      - uses: actions/checkout@v5
      - uses: actions/checkout@v5
        with:
          repository: ${{ env.BOOSTBENCH_REPOSITORY }}
          path: .boostbench # Add `ref` to pin a commit.
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: ./.boostbench
        id: gate
        with:
          suite: suite.toml
          baseline: baseline
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() && steps.gate.outputs.results }}
        with:
          name: results
          path: ${{ steps.gate.outputs.results }}
