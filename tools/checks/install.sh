#!/usr/bin/env bash
# Installs the last commit from a wheel, an sdist and a git URL, and ahead of time, and uses each
# installation from outside the checkout. Argument: a requirement for torch (default: torch).
set -euo pipefail
repository=$(cd "$(dirname "$0")/../.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export TORCH_EXTENSIONS_DIR="$work/extensions" XDG_CACHE_HOME="$work/cache"

python3 -m venv venv
venv/bin/pip install --quiet "${1:-torch}" numpy build ninja 'setuptools>=77'
git clone --quiet "$repository" source
venv/bin/python -m build --outdir dist source >/dev/null 2>&1

try() {
  echo "== ${*:2}"
  venv/bin/pip install --quiet "${@:2}"
  venv/bin/devcheck build | grep "($1"
  venv/bin/python source/examples/guarded_model.py
  venv/bin/pip uninstall --quiet --yes torch-devcheck
}

try JIT dist/*.whl
try JIT dist/*.tar.gz
try JIT "git+file://$repository"
try "ahead of time" --no-build-isolation dist/*.tar.gz
