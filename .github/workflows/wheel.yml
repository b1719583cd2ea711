name: Wheel

on:
  push:
    tags: ["v*"]

permissions:
  contents: write

jobs:
  # A wheel for each torch from 2.10 on, as one for all would outgrow a runner's disk and its six hours.
  list:
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    outputs:
      versions: ${{ steps.list.outputs.versions }}
    steps:
      - id: list
        run: |
          versions=$(python3 -m pip index versions torch | sed -n 's/^Available versions: //p' |
            jq -cR 'split(", ") | map(select(split(".") | map(tonumber) >= [2, 10]))')
          echo "versions=$versions" >>"$GITHUB_OUTPUT"
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --notes "See CHANGELOG.md."
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}

  wheel:
    needs: list
    strategy:
      fail-fast: false
      matrix:
        torch: ${{ fromJSON(needs.list.outputs.versions) }}
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    env:
      TORCH: ${{ matrix.torch }}
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - run: .github/prepare-runner
      - run: tools/bazel run //python:wheel -- --torch "$TORCH" --out "$RUNNER_TEMP/dist"
      # The wheels differ in a build tag, which has to start with a digit.
      - run: |
          cd "$RUNNER_TEMP/dist"
          wheel=$(ls)
          mv "$wheel" "${wheel/-py3-/-0torch$TORCH-py3-}"
          gh release upload "$GITHUB_REF_NAME" ./*.whl
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
