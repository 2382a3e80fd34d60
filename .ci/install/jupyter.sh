# shellcheck shell=bash
# A Jupyter server for tests/client/attach, as a folder for PYTHONPATH, so that it also runs in the tests' image.

jupyter_version=2.21.3
export GPUYARD_TEST_JUPYTER="${XDG_CACHE_HOME:-$HOME/.cache}/gpuyard-ci/jupyter-server-$jupyter_version"
if [ ! -e "$GPUYARD_TEST_JUPYTER/ready" ]; then
    rm -rf "$GPUYARD_TEST_JUPYTER"
    .venv/bin/python -m pip install --quiet --compile --target "$GPUYARD_TEST_JUPYTER" "jupyter-server==$jupyter_version"
    touch "$GPUYARD_TEST_JUPYTER/ready"
fi
