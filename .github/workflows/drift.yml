name: Header drift

on:
  schedule:
    - cron: "17 5 * * 1"
  workflow_dispatch:
    inputs:
      ref:
        description: Branch or tag of triton-inference-server/core
        default: main

permissions:
  contents: read

jobs:
  drift:
    runs-on: ubuntu-latest
    timeout-minutes: 10
    strategy:
      fail-fast: false
      matrix:
        header: [tritonserver.h, tritonbackend.h]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/checkout@v4
        with:
          repository: triton-inference-server/core
          ref: ${{ inputs.ref || 'main' }}
          path: upstream
          sparse-checkout: include
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: python -m pip install "libclang>=18.1"
      - name: Compare the header with the snapshot
        # Naming the shell turns on pipefail, so that tee does not hide the exit status.
        shell: bash
        run: >
          python -m codegen drift --format markdown
          upstream/include/triton/core/${{ matrix.header }} 2>&1
          | tee --append "$GITHUB_STEP_SUMMARY"
