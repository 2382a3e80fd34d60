# shellcheck shell=sh disable=SC1091,SC2154
# Runs one MPI rank. Its arguments are a working folder and a command, with the paths that those have on worker 0.

. "$_gpuyard_mpi/common.sh"
_mpi_leave_path

# Arguments: a path on worker 0, and the same on this worker. It changes `_mpi_word`.
# shellcheck disable=SC2317 # places.sh calls it
_mpi_move() {
  _mpi_moved=''
  while case $_mpi_word in *"$1"*) true ;; *) false ;; esac do
    _mpi_moved=$_mpi_moved${_mpi_word%%"$1"*}$2 _mpi_word=${_mpi_word#*"$1"}
  done
  _mpi_word=$_mpi_moved$_mpi_word
}

if [ "$GPUYARD_RANK" != 0 ]; then
  . "$_mpi_mail/places.sh"
  for _mpi_word; do
    shift
    _mpi_move_all
    set -- "$@" "$_mpi_word"
  done
  # mpirun sends its own settings along, with worker 0's interface.
  if [ -n "${_gpuyard_mpi_interface:-}" ] && [ "${OMPI_MCA_btl_tcp_if_include:-}" = "$_mpi_first_interface" ]; then
    export OMPI_MCA_btl_tcp_if_include="$_gpuyard_mpi_interface"
  fi
fi

_mpi_who="MPI rank $OMPI_COMM_WORLD_RANK, of worker $GPUYARD_RANK on $GPUYARD_NODE,"
_mpi_advice="Each worker has its own working folder, so make what all ranks need in \`setup\`."
cd "$1" 2>/dev/null || _mpi_fail "$_mpi_who has no folder $1. $_mpi_advice"
shift
case $1 in
  */*) [ -e "$1" ] || _mpi_fail "$_mpi_who has no file $1. $_mpi_advice" ;;
  *) command -v "$1" >/dev/null || [ ! -f "$1" ] || { _mpi_word=./$1 && shift && set -- "$_mpi_word" "$@"; } ;;
esac

export RANK="${RANK:-$OMPI_COMM_WORLD_RANK}" WORLD_SIZE="${WORLD_SIZE:-$OMPI_COMM_WORLD_SIZE}"
export LOCAL_RANK="${LOCAL_RANK:-$OMPI_COMM_WORLD_LOCAL_RANK}"
export LOCAL_WORLD_SIZE="${LOCAL_WORLD_SIZE:-$OMPI_COMM_WORLD_LOCAL_SIZE}"
# To a terminal, which Open MPI gives each rank, Python writes whole lines. Unbuffered, the ranks' words would mix.
if [ -t 1 ]; then unset PYTHONUNBUFFERED; fi
# A program that was built for MPICH or Intel MPI fails on this. Without it, each rank would be a world of its own.
export PMI_PORT=this-program-was-not-built-for-Open-MPI

_mpi_was_told=''
trap '_mpi_was_told=1' TERM
trap : USR1 USR2 # mpirun passes these on to the whole process group
: >"$_mpi_mail/rank-$$"
: >"$_mpi_mail/used"
if _mpi_is_stopping; then
  _mpi_status=143
else
  {
    (exec "$@" 2>&3 3>&-)
    _mpi_status=$?
  } 3>&2 2>/dev/null # or this shell would say "Terminated"
fi
rm -f "$_mpi_mail/rank-$$"

# Once mpirun sees a rank end, it kills the others, which may still be writing a checkpoint.
if [ -n "$_mpi_was_told" ] && ! _mpi_is_stopping; then _mpi_sleep 1; fi # Slurm's TERM comes just before the stop
_mpi_await_release
if _mpi_is_stopping; then exit 0; fi
if [ "$_mpi_status" != 0 ] && [ -z "$_mpi_was_told" ]; then
  echo "[gpuyard] $_mpi_who exited with status $_mpi_status." >&2
fi
exit "$_mpi_status"
