#!/usr/bin/env bash
# Runs both test passes for pairs of Python and torch, given as PYTHON:TORCH. Needs uv, and
# micromamba for a Python that is not installed. PYTEST_ADDOPTS can narrow the tests.
set -uo pipefail
cd "$(dirname "$0")/../.."
# uv installs no bytecode, without which each of the tests' processes would compile torch anew.
unset PYTHONDONTWRITEBYTECODE
work=${DEVCHECK_MATRIX_DIR:-build/matrix}
[ $# -gt 0 ] || set -- 3.11:2.13.0 3.12:2.11.0 3.13:2.14.1 3.14:2.16.0

test_pair() {
  local python venv="$work/python$1-torch$2"
  if ! python=$(uv python find --no-project "$1" 2>/dev/null); then
    python="$work/python$1/bin/python"
    [ -x "$python" ] || micromamba create -qy -p "$work/python$1" -c conda-forge "python=$1" || return
  fi
  uv venv --quiet --allow-existing --python "$python" "$venv" &&
    uv pip install --quiet --python "$venv" "torch==$2" --editable '.[test]' &&
    "$venv/bin/devcheck" build || return
  local status=0
  "$venv/bin/pytest" -q -n auto || status=1
  "$venv/bin/pytest" -q -n auto --devcheck || status=1
  return $status
}

results=()
for pair in "$@"; do
  if test_pair "${pair%:*}" "${pair#*:}"; then results+=("$pair passed"); else results+=("$pair FAILED"); fi
done
printf '%s\n' "${results[@]}"
[[ "${results[*]}" != *FAILED* ]]
