#!/bin/sh
# Installs a Phoenix server in an environment of its own, and runs the test that starts it.
set -eu
cd "$(dirname "$0")/../.."

export REAL_PHOENIX="${XDG_CACHE_HOME:-$HOME/.cache}/biaseval/phoenix"
if [ ! -x "$REAL_PHOENIX/bin/phoenix" ]; then
    .venv/bin/uv venv -q --clear --python .venv/bin/python "$REAL_PHOENIX"
    # Beside a newer OpenTelemetry, its instrumentation resolves to a release that can't import.
    .venv/bin/uv pip install -q --python "$REAL_PHOENIX/bin/python" \
        'arize-phoenix==20.26.*' 'opentelemetry-sdk==1.45.*'
fi
.venv/bin/pytest -q tests/real_server/test_phoenix.py "$@"
