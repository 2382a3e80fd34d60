#!/bin/sh
# Stands in for Slurm's srun. A job's command already runs once for each worker, so the real one would start every task
# once for each. Its tasks would also miss their worker's GPUs, and be killed without a TERM when the run stops.
# shellcheck disable=SC2154 # `_gpuyard_real_srun` is set for each worker, and `_gpuyard_starts_tasks` by an engine

refuse() {
  printf '[gpuyard] srun: %s\n' "$*" >&2
  exit 1
}

# Sets what the options ask for, and `used` to the number of words that they take up.
read_options() {
  tasks='' nodes='' per_node='' folder='' is_slurms='' unused='' used=$#
  while case ${1:-} in --) shift && false ;; -?*) true ;; *) false ;; esac do
    name=$1 value='' typed=$1
    shift
    case $name in
      --*=*) value=${name#*=} name=${name%%=*} ;;
      -[EhHIkKlOQsuvVXZ]* | --bcast | --compress | --contiguous | --disable-status | --exact | --exclusive | \
        --external-launcher | --help | --hold | --immediate | --kill-on-bad-exit | --label | --multi-prog | --nice | \
        --no-allocate | --no-kill | --overcommit | --overlap | --oversubscribe | --preserve-env | --propagate | --pty | \
        --quiet | --quit-on-interrupt | --reboot | --resv-ports | --send-libs | --spread-job | --stepmgr | --test-only | --unbuffered | \
        --usage | --use-min-nodes | --verbose | --version | --whole | --x11) ;;
      --* | -?) [ $# = 0 ] || { value=$1 typed="$name $1" && shift; } ;;
      *) value=${name#-?} name=${name%"$value"} ;;
    esac
    case $name in
      -n | --ntasks) tasks=$value ;;
      -N | --nodes) nodes=$value ;;
      --ntasks-per-node | --tasks-per-node) per_node=$value ;;
      -D | --chdir) folder=$value ;;
      -w | --nodelist | --jobid | -h | --help | --usage | -V | --version) is_slurms=1 ;;
      --export) [ "$value" = ALL ] || refuse "$typed does not work here. Export the variables before the call." ;;
      --container* | -i | --input | --multi-prog | --prolog | --epilog | --task-prolog | --task-epilog)
        refuse "$name does not work here. Use the job's \`image\`, \`setup\` and \`command\`."
        ;;
      -u | --unbuffered | -K* | --kill-on-bad-exit | --overlap | --mpi) ;;
      *) unused="$unused $typed" ;;
    esac
  done
  used=$((used - $#))
}

read_options "$@"
# Scripts ask a named node for its address in this way.
if [ -n "$is_slurms" ]; then
  [ -n "$_gpuyard_real_srun" ] || refuse "Slurm's own is not here, so it cannot reach another node. \$GPUYARD_HOSTS has the workers' addresses."
  exec "$_gpuyard_real_srun" "$@"
fi
shift "$used"
[ $# != 0 ] || refuse "it was given no command."
[ -z "$unused" ] || echo "[gpuyard] srun: the job file decides what a worker gets, so this is not used:$unused" >&2
cd "${folder:-.}" || exit

case $tasks${nodes%-*}$per_node in *[!0-9]*) refuse "a count of tasks or nodes is no number." ;; esac
nodes=${nodes%-*}
[ -z "$per_node" ] || tasks=${tasks:-$((per_node * ${nodes:-$GPUYARD_WORKERS}))}
if [ -n "${_gpuyard_starts_tasks:-}" ]; then
  exec "$_gpuyard_starts_tasks" ${tasks:+-n "$tasks"} "$@"
fi
tasks=${tasks:-${nodes:-$GPUYARD_WORKERS}}
if [ "$tasks" != "$GPUYARD_WORKERS" ]; then
  refuse "it asks for $tasks task(s), but each worker is one task, and the job has $GPUYARD_WORKERS." \
    "Set the job's \`workers\`, or start a worker's processes with torchrun or \`engine: mpi\`."
fi
[ "$GPUYARD_WORKERS" != 1 ] || exec "$@"

# Under sbatch, all tasks get the values that one script has worked out. With their own, workers would never meet.
if [ "$GPUYARD_RANK" != "$GPUYARD_LOCAL_RANK" ] && [ "${MASTER_ADDR:-/}" = "$(uname -n)" ]; then
  refuse "MASTER_ADDR is this node, and not the first, since the script runs on every worker." \
    "Set it to \${GPUYARD_HOSTS%%,*}."
fi
before=''
for word; do # PyTorch's example, which most scripts follow, has `--rdzv_id $RANDOM`
  shift
  typed=$word
  case $before in --rdzv[_-]id) word=$SLURM_JOB_ID ;; esac
  case $word in --rdzv[_-]id=*) word=${word%%=*}=$SLURM_JOB_ID ;; esac
  [ "$word" = "$typed" ] || echo "[gpuyard] srun: --rdzv_id is now $SLURM_JOB_ID, since all workers need the same." >&2
  before=$word
  set -- "$@" "$word"
done
exec "$@"
