# shellcheck shell=bash
# What the tests of `engine: mpi` need: Debian's Open MPI 4, and conda-forge's Open MPI 5 and MPICH, each with mpi4py.

mpi_packages=(gcc libopenmpi-dev openmpi-bin python3-mpi4py)
if ! dpkg -s "${mpi_packages[@]}" >/dev/null 2>&1; then
    DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${mpi_packages[@]}" >/dev/null
fi

# Outside root's home, since other users run these.
export GPUYARD_TEST_OPENMPI=/var/cache/gpuyard-ci/openmpi-5 GPUYARD_TEST_MPICH=/var/cache/gpuyard-ci/mpich
for mpi_part in "$GPUYARD_TEST_OPENMPI:openmpi=5.0" "$GPUYARD_TEST_MPICH:mpich"; do
    if [ ! -e "${mpi_part%:*}/ready" ]; then
        rm -rf "${mpi_part%:*}"
        micromamba create --yes --quiet --prefix "${mpi_part%:*}" --channel conda-forge \
            python=3.12 "${mpi_part#*:}" mpi4py >&2
        touch "${mpi_part%:*}/ready"
    fi
done
