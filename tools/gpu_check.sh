#!/usr/bin/env bash
# Builds, tests and benchmarks on a real GPU, offline and without installing this package.
# Needs torch, nvcc, ninja and the `test` extra's packages. Each step runs even if one fails.
set -uo pipefail
cd "$(dirname "$0")/.."
export PYTHONPATH="$PWD${PYTHONPATH:+:$PYTHONPATH}" DEVCHECK_CUDA=on DEVCHECK_REQUIRE_CUDA=1

failed=0
step() {
  echo "== ${*:2}"
  timeout "$@" || { echo "== FAILED: ${*:2}"; failed=1; }
}

step 150 python -m torch_devcheck build
step 20 python -m torch_devcheck doctor
step 240 python -m pytest -q -m cuda
if command -v compute-sanitizer >/dev/null; then
  step 100 compute-sanitizer --error-exitcode 1 \
    python -m pytest -q -m cuda test/library/ops/test_compare.py -k 'kernel and (strides or tie)'
else
  echo "== compute-sanitizer is not installed, so memory errors were not looked for"
fi
step 60 python tools/benchmark_ops.py --device cuda
exit $failed
