#!/usr/bin/env bash
# Runs the tests of both native libraries under AddressSanitizer and UBSan. Needs GCC.
set -euo pipefail
cd "$(dirname "$0")/../.."

# No vptr check: it needs type information that PyTorch's libraries do not export.
export DEVCHECK_CXXFLAGS="-O1 -g1 -UNDEBUG -fsanitize=address,undefined -fno-sanitize=vptr -fno-sanitize-recover=all"
# Python is not instrumented, so the runtimes go in first. It and PyTorch keep memory until exit.
preload="$(c++ -print-file-name=libasan.so) $(c++ -print-file-name=libstdc++.so)"
export ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:detect_container_overflow=0
export UBSAN_OPTIONS=print_stacktrace=1

sanitized() { LD_PRELOAD="$preload" python -m "$@"; }
sanitized torch_devcheck build
tests() { sanitized pytest -q -n auto --capture=sys "$@"; }
# These spend their time in Python or in compilers, not in our code.
slow='not opcheck and not graphs and not past_32_bits and not portable and not compile'
tests test/library --ignore test/library/audit -k "$slow"
tests --devcheck test/library/ops test/tool/simulator -k "$slow"
tests test/tool/simulator/memory -k 'not referees'
# The native code that only whole programs reach: retries, faults, custom ops, collectives, sharing
# and the watch on exceptions.
programs='keep_going or host_access or test_custom_ops or test_collectives or each_job or order_memory'
tests test/tool/{findings,session/test_outcomes.py,simulator/{cuda,distributed}} \
  test/library/audit/test_custom_ops.py -k "$programs or sharing or collector or ends_any_part"
