# shellcheck shell=bash
# Slurm, from which tests/support/slurm.py starts a cluster of three nodes.

slurm_packages=(munge slurm-client slurmctld slurmd)
if ! dpkg -s "${slurm_packages[@]}" >/dev/null 2>&1; then
    # RUNLEVEL=1 keeps the packages from starting their daemons as services.
    RUNLEVEL=1 DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq -y --no-install-recommends "${slurm_packages[@]}" >/dev/null
fi
