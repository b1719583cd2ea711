name: Full

on:
  schedule:
    - cron: "17 3 * * 0"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  list:
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    outputs:
      parts: ${{ steps.list.outputs.parts }}
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - id: list
        run: |
          parts=$(find .ci/full.d -maxdepth 1 -type f -executable -printf '%f\n' | sort | jq -cRn '[inputs]')
          echo "parts=$parts" >>"$GITHUB_OUTPUT"

  # A runner for each part of .ci/full, as together they would outgrow one's disk and its six hours.
  part:
    needs: list
    strategy:
      fail-fast: false
      matrix:
        part: ${{ fromJSON(needs.list.outputs.parts) }}
    runs-on: ubuntu-24.04
    timeout-minutes: 240
    env:
      PART: ${{ matrix.part }}
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - run: .github/prepare-runner
      - if: matrix.part == 'slurm'
        run: sudo apt-get install --yes --no-install-recommends slurm-wlm munge libpmix-dev
      - run: .ci/full "$PART"
