# Sourced by the other scripts: goes to the repository's root and activates .venv, creating it if need be.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
[ -x .venv/bin/pip ] || "${PYTHON:-python3}" -m venv .venv
export PATH="$PWD/.venv/bin:$PATH" PIP_DISABLE_PIP_VERSION_CHECK=1
pip install --quiet 'pip>=25.1'  # for dependency groups
