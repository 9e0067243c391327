name: Newest core

on:
  schedule:
    - cron: "47 5 * * 1"
  workflow_dispatch:
    inputs:
      release:
        description: A release branch such as r26.06; empty for the newest

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    container: python:3.12-bookworm
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - name: Install what the core is built with
        run: >
          apt-get update && apt-get install --yes ccache libprotobuf-dev protobuf-compiler
          libre2-dev rapidjson-dev libboost1.81-dev prometheus-cpp-dev libnuma-dev
      - name: Build the core
        shell: bash
        env:
          RELEASE: ${{ inputs.release }}
        run: |
          cd "$RUNNER_TEMP"
          for name in core common; do
            git clone --quiet "$GITHUB_SERVER_URL/triton-inference-server/$name"
          done
          library=$("$GITHUB_WORKSPACE/tools/build-core" core common cores ${RELEASE:+"$RELEASE"})
          echo "TRITONBIND_LIBRARY=$library" >>"$GITHUB_ENV"
      - run: tools/test
      - run: tools/stress
        if: ${{ !cancelled() }}
      - run: tools/sanitize
        if: ${{ !cancelled() }}
