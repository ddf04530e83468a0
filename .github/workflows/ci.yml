name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  cpu:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: bash .ci/run

  macos:
    runs-on: macos-15
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install . && devcheck run --keep-going --exit-zero examples/train.py
      - run: pip install '.[test]' && pytest -n auto && pytest -n auto --devcheck

  cuda:
    # Set the repository variable CUDA_RUNNER to the label of a runner with a GPU and nvcc.
    # Never for a pull request, whose code may be anyone's; docs/contributing.md has more.
    if: github.event_name == 'push' && vars.CUDA_RUNNER != ''
    runs-on: ${{ vars.CUDA_RUNNER }}
    timeout-minutes: 40
    env:
      DEVCHECK_CUDA: "on"
      DEVCHECK_REQUIRE_CUDA: "1"
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install --editable '.[test]'
      - run: pytest -n auto
      - run: pytest -n auto --devcheck
      - run: python tools/benchmarks/ops.py --device cuda
