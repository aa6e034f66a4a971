#!/bin/sh
# Makes a virtual environment in the given folder from conda-forge's Python, which the image has.
# It is built with profile-guided optimization, which pyenv and a plain `./configure` leave out.
set -eu
venv=$1

[ -e "$venv" ] && exit 0
installer=$(command -v micromamba || command -v mamba || command -v conda || true)
if [ -z "$installer" ]; then
    echo "No micromamba, mamba or conda on PATH: $venv will have this machine's Python."
    exit 0
fi
"$installer" create --yes --quiet --prefix "$PWD/$venv/conda" --override-channels -c conda-forge python=3.11
"$venv/conda/bin/python" -m venv "$venv"
