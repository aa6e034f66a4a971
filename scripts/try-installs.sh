#!/bin/sh
# Installs the wheel, and then the git URL, outside the checkout, and runs the demo with each.
set -eu
cd "$(dirname "$0")/.."
checkout=$PWD
outside=$(mktemp -d)
trap 'rm -rf "$outside"' EXIT

.venv/bin/python -m build --wheel --outdir "$outside" . >/dev/null
cd "$outside"
python3 -m venv venv
# The demo imports only a part of what would be compiled.
venv/bin/pip install --quiet --no-compile ./*.whl
venv/bin/gitsync demo
timeout 120 venv/bin/python "$checkout/scripts/visit_demo.py"
venv/bin/pip install --quiet --no-compile --force-reinstall --no-deps "git+file://$checkout"
timeout 120 venv/bin/python "$checkout/scripts/visit_demo.py"
