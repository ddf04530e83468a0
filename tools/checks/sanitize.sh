#!/usr/bin/env bash
# Runs the native libraries' tests under GCC's sanitizers.
#   sanitize.sh           AddressSanitizer and UBSan
#   sanitize.sh thread    ThreadSanitizer, on the tests that use threads
set -euo pipefail
cd "$(dirname "$0")/../.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Python is not instrumented, so the runtime goes in first.
sanitized() { setarch -R env LD_PRELOAD="$preload" python "$@"; }
build() {
  # The process that loads a new library needs the runtime. Its compilers and shells must not get it.
  echo 'import os, sys
if "cpp_extension" in str(sys.orig_argv): del os.environ["LD_PRELOAD"]' >"$work/sitecustomize.py"
  PYTHONPATH="$work" sanitized -m torch_devcheck build
}
tests() { sanitized -m pytest -q -n auto --capture=sys "$@"; }

address() {
  # No vptr check: it needs type information that PyTorch's libraries do not export.
  # NDEBUG stays, since the layout of at::RecordFunction depends on it.
  export DEVCHECK_CXXFLAGS="-O1 -g1 -fsanitize=address,undefined -fno-sanitize=vptr -fno-sanitize-recover=all"
  preload="$(c++ -print-file-name=libasan.so) $(c++ -print-file-name=libstdc++.so)"
  # Python and PyTorch keep memory until exit.
  export ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:detect_container_overflow=0
  export UBSAN_OPTIONS=print_stacktrace=1
  build
  # These spend their time in Python or in compilers, not in our code.
  slow='not opcheck and not graphs and not past_32_bits and not portable and not compile'
  tests test/library --ignore test/library/audit -k "$slow"
  tests --devcheck test/library/ops test/tool/simulator -k "$slow"
  tests test/tool/simulator/memory -k 'not referees'
  # The native code that only whole programs reach: retries, faults, custom ops, collectives,
  # sharing and the watch on exceptions.
  programs='keep_going or host_access or test_custom_ops or test_collectives or each_job or order_memory'
  tests test/tool/{findings,session/test_outcomes.py,simulator/{cuda,distributed}} \
    test/library/audit/test_custom_ops.py -k "$programs or sharing or collector or ends_any_part"
}

thread() {
  export DEVCHECK_CXXFLAGS="-O1 -g1 -fsanitize=thread" OMP_NUM_THREADS=1
  preload=$(c++ -print-file-name=libtsan.so)
  export TSAN_OPTIONS="log_path=$work/report:exitcode=0:die_after_fork=0:allocator_may_return_null=1"
  build
  tests --devcheck test/tool/simulator -k 'thread or data_parallel'
  tests test/tool/simulator/{distributed,cuda/test_sharing.py} -k 'test_collectives or order_memory or sharing'
  sanitized -m torch_devcheck run --devices 4 tools/soak --inside
  touch "$work/report.none"
  # The sanitizer cannot see the atomics of PyTorch and Python, so it suspects their accesses. A
  # report is ours if our code made one of the two accesses. Freeing an object that only their code
  # had touched is counted apart: their reference count orders that, unseen.
  awk '
    /^WARNING: ThreadSanitizer/ { text = ""; accesses = frees = 0; reports++ }
    { text = text $0 "\n" }
    /^  (Previous )?([Aa]tomic )?([Rr]ead|[Ww]rite) of|acquired here/ { is_first = 1; is_free = 0 }
    is_first && /^    #0 (free|operator delete)/ && text !~ /use-after-free/ { is_free = 1 }
    is_first && /^    #/ && !/libtsan/ {
      is_first = 0
      if (/devcheck_(sim|ops)/) { if (is_free) frees++; else accesses++ }
    }
    /^SUMMARY/ { if (accesses || frees > 1) { print text; ours++ } else if (frees) released++ }
    END {
      printf "%d reports: %d in our code, %d where we drop a last reference\n", reports, ours, released
      exit ours > 0
    }
  ' "$work"/report.*
}

"${1:-address}"
