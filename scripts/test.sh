#!/usr/bin/env bash
# Installs and runs the tests, on the CPU. The arguments go to pytest, except a leading --full.
# That adds the slow tests, and builds the aligner, which needs a C compiler. It also keeps XLA's
# default optimization level: the other tests spend most of their time compiling tiny programs.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/setup.sh
requirements=(requirements.txt requirements-dev.txt)
marker_expression="not slow"
if [[ ${1:-} == --full ]]; then
  requirements+=(requirements-align.txt)
  marker_expression=""
  shift
else
  export XLA_FLAGS="--xla_backend_optimization_level=0 ${XLA_FLAGS:-}"
fi
activate_environment "${requirements[@]}"
exec python -m pytest --numprocesses=2 --dist=worksteal -m "$marker_expression" "$@"
