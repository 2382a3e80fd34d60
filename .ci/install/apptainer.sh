# shellcheck shell=bash
# Apptainer, as a user without root installs it. The folder is outside root's home, since other users run it.

export GPUYARD_TEST_APPTAINER=/var/cache/gpuyard-ci/apptainer
if [ ! -e "$GPUYARD_TEST_APPTAINER/ready" ]; then
    rm -rf "$GPUYARD_TEST_APPTAINER"
    micromamba create --yes --quiet --prefix "$GPUYARD_TEST_APPTAINER" --channel conda-forge apptainer=1.4 >&2
    touch "$GPUYARD_TEST_APPTAINER/ready"
fi
