#!/bin/sh
# Runs in place of an MPI job's command, on every worker. Rank 0 runs the command, and the others run the daemons that
# its mpirun asks for. All that crosses between workers goes through `mail`, which engines/mpi_relay.py serves.
# shellcheck disable=SC1091,SC2154 # the files that are read here, and their variables, are made for each worker

export _gpuyard_mpi="${0%/*}"
. "$_gpuyard_mpi/common.sh"
trap '_mpi_was_told=1' TERM

# Open MPI would ask Slurm to start its daemons, and take the job's step for its world.
for _mpi_name in $(env | while IFS='=' read -r name _; do
  case $name in *[!A-Z0-9_]* | SLURM_CONF | SLURM_JOB_ID | SLURM_JOB_NODELIST | SLURM_OVERLAP | SLURM_SUBMIT_DIR | SLURM_TMPDIR) ;; SLURM_* | PMI_* | PMIX_*) echo "$name" ;; esac
done); do
  case $_mpi_name in PMIX_MCA_*) ;; *) unset "$_mpi_name" ;; esac
done

export OMPI_MCA_orte_default_hostfile="$_gpuyard_mpi/hostfile" PRTE_MCA_prte_default_hostfile="$_gpuyard_mpi/hostfile"
export SHELL="${SHELL:-/bin/sh}" # or mpirun warns, where the user has no account
if [ -n "$_mpi_is_contained" ]; then # it may not read other processes' memory, and Open MPI 4 says so at each message
  export OMPI_MCA_btl_vader_single_copy_mechanism="${OMPI_MCA_btl_vader_single_copy_mechanism:-none}"
fi
if [ "$_mpi_threads" != 0 ]; then export OMP_NUM_THREADS="${OMP_NUM_THREADS:-$_mpi_threads}"; fi
chmod 700 "$_gpuyard_mpi"/bin/* "$_gpuyard_mpi"/agent/* || exit
if [ ! -x "$_gpuyard_mpi/bin/mpirun" ]; then
  _mpi_fail "MPI cannot be launched from a disk that is mounted noexec. Set the pool's \`scratch\` to another."
fi
export PATH="$_gpuyard_mpi/bin:$_gpuyard_mpi/agent:$PATH" _gpuyard_starts_tasks="$_gpuyard_mpi/bin/mpirun"
case $_gpuyard_mpi in
  *[\ :]*) ;; # at which Open MPI would split the agent's path, so it is found by the PATH alone
  *) # unless the job has named an agent of its own
    [ ! -f "$_gpuyard_mpi/agent/${OMPI_MCA_plm_rsh_agent:-}" ] || OMPI_MCA_plm_rsh_agent=$_gpuyard_mpi/agent/$OMPI_MCA_plm_rsh_agent
    [ ! -f "$_gpuyard_mpi/agent/${PRTE_MCA_plm_ssh_agent:-}" ] || PRTE_MCA_plm_ssh_agent=$_gpuyard_mpi/agent/$PRTE_MCA_plm_ssh_agent
    ;;
esac

export _gpuyard_mpi_interface="$_mpi_interface"

# Left to itself, Open MPI tries every interface, and hangs on one such as docker0. It sends these to all workers.
_mpi_choose_interface() {
  if [ -n "$_mpi_interface" ] && [ -z "${OMPI_MCA_btl_tcp_if_include:-}${OMPI_MCA_btl_tcp_if_exclude:-}" ]; then
    export OMPI_MCA_btl_tcp_if_include="$_mpi_interface" _mpi_has_chosen=1
    export OMPI_MCA_oob_tcp_if_include="${OMPI_MCA_oob_tcp_if_include:-$_mpi_interface}"
    if [ "$_mpi_interface" != lo ]; then # which the daemons of Open MPI 5 refuse
      export PRTE_MCA_prte_if_include="${PRTE_MCA_prte_if_include:-$_mpi_interface}"
    fi
  fi
}

_mpi_lead() {
  if [ "$GPUYARD_WORKERS" != 1 ]; then _mpi_choose_interface; fi
  env -0 | _mpi_post environment
  until [ -e "$_mpi_mail/go" ]; do
    [ -z "${_mpi_was_told:-}" ] || exit 143
    _mpi_sleep 0.05
  done
  "$@"
  _mpi_status=$?
  _mpi_await_release
  echo "$_mpi_status" | _mpi_post finished
  _mpi_await end 0.05
  exit "$_mpi_status"
}

_mpi_follow() {
  echo "[gpuyard] The command runs on worker 0, whose log has what all MPI ranks print."
  # Daemons on one host would give their sessions and their shared memory the same names.
  _mpi_private=/dev/shm/gpuyard-mpi-$GPUYARD_WORKER_ID
  mkdir -m 700 "$_mpi_private" 2>/dev/null || { _mpi_private=$_gpuyard_mpi/private && mkdir "$_mpi_private"; }
  trap 'rm -rf "$_mpi_private"' EXIT
  export OMPI_MCA_orte_tmpdir_base="$_mpi_private" PRTE_MCA_prte_tmpdir_base="$_mpi_private"
  export OMPI_MCA_btl_vader_backing_directory="$_mpi_private" OMPI_MCA_btl_sm_backing_directory="$_mpi_private"
  env -0 | _mpi_post environment
  until [ -e "$_mpi_mail/end" ]; do
    for _mpi_order in "$_mpi_mail"/order-*; do
      [ -e "$_mpi_order" ] || continue
      _mpi_call=${_mpi_order##*/order-}
      mv "$_mpi_order" "$_mpi_mail/daemon-$_mpi_call"
      _mpi_run_daemon "$_mpi_call" &
    done
    _mpi_sleep 0.2
  done
  if _mpi_is_stopping; then wait; fi
}

_mpi_run_daemon() {
  trap : TERM
  _mpi_said=$(exec /bin/sh "$_mpi_mail/daemon-$1" 2>&1)
  printf '%s\n%s' "$?" "$_mpi_said" | _mpi_post "result-$1"
}

if [ "$GPUYARD_RANK" = 0 ]; then _mpi_lead "$@"; else _mpi_follow; fi
