# shellcheck shell=bash
# Optuna for examples/optuna, as a folder for PYTHONPATH, so that the example also finds the gpuyard under test.

optuna_version=5.1.0
export GPUYARD_TEST_OPTUNA="${XDG_CACHE_HOME:-$HOME/.cache}/gpuyard-ci/optuna-$optuna_version"
if [ ! -e "$GPUYARD_TEST_OPTUNA/ready" ]; then
    rm -rf "$GPUYARD_TEST_OPTUNA"
    .venv/bin/python -m pip install --quiet --compile --target "$GPUYARD_TEST_OPTUNA" "optuna==$optuna_version"
    touch "$GPUYARD_TEST_OPTUNA/ready"
fi
