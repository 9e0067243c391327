name: Header drift

on:
  schedule:
    - cron: "17 5 * * 1"
  workflow_dispatch:
    inputs:
      ref:
        description: Branch or tag of triton-inference-server/core and /common
        default: main

permissions:
  contents: read

jobs:
  drift:
    runs-on: ubuntu-latest
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v4
      - uses: actions/checkout@v4
        with:
          repository: triton-inference-server/core
          ref: ${{ inputs.ref || 'main' }}
          path: core
          sparse-checkout: include
          persist-credentials: false
      - uses: actions/checkout@v4
        with:
          repository: triton-inference-server/common
          ref: ${{ inputs.ref || 'main' }}
          path: common
          sparse-checkout: protobuf
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: python -m pip install "libclang>=18.1" "grpcio-tools>=1.60"
      - name: Compare the interfaces with the snapshots
        # Naming the shell turns on pipefail, so that tee does not hide the exit status.
        shell: bash
        run: >
          python -m codegen drift --format markdown
          core/include common/protobuf 2>&1
          | tee --append "$GITHUB_STEP_SUMMARY"
