#!/bin/sh
# Stands in for horovodrun, which needs sshd: the same job goes to mpirun, as Horovod's own launcher would send it.
# shellcheck disable=SC1091,SC2154

. "$_gpuyard_mpi/common.sh"
_mpi_leave_path
_mpi_count=''
while :; do
  case ${1:---help} in
    -np | --num-proc) _mpi_count=${2:?$1 needs a number} && shift ;;
    --num-proc=*) _mpi_count=${1#*=} ;;
    -H | --hosts | -hostfile | --hostfile | -p | --ssh-port | --start-timeout)
      echo "[gpuyard] horovodrun's $1 is not used: the ranks run on the job's workers." >&2
      shift
      ;;
    --mpi | --verbose | --disable-cache) ;;
    -h | --help | -v | --version | -cb | --check-build) exec horovodrun "$@" ;;
    -*) _mpi_fail "horovodrun's $1 does not work with \`engine: mpi\`. Call mpirun, and set Horovod's HOROVOD_* variables." ;;
    *) break ;;
  esac
  shift
done

# Without MPI in Horovod, each rank would train alone. It takes seconds to ask.
case $(horovodrun --check-build 2>/dev/null) in
  *"[X] MPI"*) ;;
  *) _mpi_fail "Horovod is missing here, or was built without MPI. Install it with HOROVOD_WITH_MPI=1, after Open MPI." ;;
esac
exec /bin/sh "$_gpuyard_mpi/mpirun.sh" mpirun ${_mpi_count:+-np "$_mpi_count"} "$@"
