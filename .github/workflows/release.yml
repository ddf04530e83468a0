name: Wheels

on:
  release:
    types: [published]

permissions:
  contents: write

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.12", "3.13", "3.14"]
        # The older Ubuntu, so that the libraries load with an older glibc.
        os: [ubuntu-22.04, macos-15]
        include:
          - os: ubuntu-22.04
            torch: 2.13.0:cpu 2.13.0:cu130 2.14.1:cpu 2.14.1:cu130
          - os: macos-15
            torch: 2.13.0 2.14.1
    runs-on: ${{ matrix.os }}
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: pip install uv build wheel
      - run: python tools/release/build_wheel.py ${{ matrix.torch }}
      - name: Run the README's example from the wheel, with no compiler
        run: |
          pip install torch==2.14.1 dist/*.whl
          CXX=false devcheck run --keep-going --exit-zero examples/train.py
          CXX=false devcheck build
      - run: gh release upload "$TAG" dist/*.whl
        env:
          GH_TOKEN: ${{ github.token }}
          TAG: ${{ github.event.release.tag_name }}
