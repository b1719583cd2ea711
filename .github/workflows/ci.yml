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
  cpu:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - run: .ci/run

  # The CUDA build, on a double of the GPU.
  gpu-double:
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - run: .github/prepare-runner
      - run: .ci/full gpu-double gpu-nodes

  # The runner needs only an NVIDIA driver: everything else comes from the locks. With no such runner the job would wait
  # in the queue for a day, so it runs only once the repository variable GPU_RUNNER is `true`.
  gpu:
    # A fork can edit these lines in its pull request, so the repository must also require approval for workflows from
    # all outside contributors (Settings > Actions > General).
    if: >-
      vars.GPU_RUNNER == 'true' &&
      (github.event_name != 'pull_request' || github.event.pull_request.head.repo.full_name == github.repository)
    runs-on: [self-hosted, linux, x64, gpu]
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - name: Check that the runner has a GPU
        run: nvidia-smi --list-gpus | grep '^GPU 0'
      - run: tools/bazel test --config=cuda --test_tag_filters=gpu //...
