#!/usr/bin/env bash
# Builds, tests and benchmarks on a real GPU, offline and without installing this package.
# Needs torch, nvcc, ninja, pytest and hypothesis. Each step runs even if one fails.
# Name steps to run only those. To rehearse with no GPU, where unwritten memory then holds zeros:
#   PYTORCH_NO_CUDA_MEMORY_CACHING=1 PYTHONPATH=.:tools python -m referee tools/checks/gpu.sh
set -uo pipefail
cd "$(dirname "$0")/../.."
export PYTHONPATH="$PWD${PYTHONPATH:+:$PYTHONPATH}" DEVCHECK_CUDA=on DEVCHECK_REQUIRE_CUDA=1
export PYTHONUNBUFFERED=1
chosen=" $* "
# Verbose, so that the last line of a step that times out names its test.
pytest=(python -m pytest -v --tb=short -p no:cacheprovider -p no:devcheck -p _devcheck.plugin)

failed=()
step() {
  local name=$1 status=0
  [[ $chosen == "  " || $chosen == *" $name "* ]] || return 0
  echo "== $name: ${*:3}"
  timeout --kill-after 10 "${@:2}" || status=$?
  ((status == 124)) && echo && echo "== $name timed out after $2 s"
  ((status == 0)) || failed+=("$name")
}

step build 300 python -m torch_devcheck build
step doctor 30 python -m torch_devcheck doctor
step tests 300 "${pytest[@]}" -m 'cuda and not simulated'
step audit 300 "${pytest[@]}" test/library/audit/test_on_a_gpu.py
step audit 120 env -C examples/launches python -m torch_devcheck audit samples:our_kernel
step simulator 120 "${pytest[@]}" --devcheck test/tool/simulator/test_{rules,runtime,refusals}.py
if command -v compute-sanitizer >/dev/null; then
  # With the cache, an overrun stays inside a larger block and goes unseen.
  step sanitizer 200 env PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 \
    "${pytest[@]}" -m cuda test/library/ops/test_compare.py -k 'kernel and (strides or aligned or tie)'
else
  echo "== compute-sanitizer is not installed, so memory errors were not looked for"
fi
step benchmark 90 python tools/benchmarks/ops.py --device cuda
((${#failed[@]} == 0)) || { echo "== FAILED: ${failed[*]}"; exit 1; }
