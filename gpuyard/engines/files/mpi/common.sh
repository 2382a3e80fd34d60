# shellcheck shell=sh disable=SC1091,SC2154
# What the scripts of this folder share. They need only a POSIX shell, for an image may have no Python.

. "$_gpuyard_mpi/settings.sh"
_mpi_mail=$_gpuyard_mpi/mail

_mpi_fail() {
  printf '[gpuyard] %s\n' "$*" >&2
  exit 1
}

# Hands its input to the supervisor, whole. The folder is private, and the writer may be root.
_mpi_post() {
  (umask 022 && cat >"$_mpi_mail/.$1") && mv "$_mpi_mail/.$1" "$_mpi_mail/$1"
}

_mpi_sleep() {
  { sleep "$1"; } 2>/dev/null # or the shell would say "Terminated" at a stop
}

# Arguments: a file's name, and the seconds between looks.
_mpi_await() {
  until [ -e "$_mpi_mail/$1" ]; do _mpi_sleep "$2"; done
}

_mpi_is_stopping() {
  [ -e "$_gpuyard_mpi/../stopping" ] || [ -e "$_mpi_mail/stopping" ]
}

# While a run is being stopped, this returns once the ranks of all workers have ended.
_mpi_await_release() {
  if _mpi_is_stopping; then _mpi_await released 0.1; fi
}

# On TERM, Open MPI kills its ranks within a second, and Slurm sends TERM to every process of a job. It keeps the
# signal from itself alone, since it unblocks all signals for its ranks. `env` can do this from coreutils 8.31 on.
_mpi_shielded() {
  if env --block-signal=TERM true 2>/dev/null; then exec env --block-signal=TERM "$@"; else exec "$@"; fi
}

# Open MPI 5 takes daemons that have one host name for one, and their ranks then hang. So each gets a name of its own.
_mpi_daemon() {
  case $1/$GPUYARD_LOCAL_RANK in */0 | *orted/*) _mpi_shielded "$@" ;; esac
  _mpi_name=gpuyard-worker-$GPUYARD_RANK
  for _mpi_options in --uts '--uts --user --map-current-user --keep-caps'; do
    # shellcheck disable=SC2016,SC2086 # they are several words
    if unshare $_mpi_options hostname "$_mpi_name" 2>/dev/null; then
      exec unshare $_mpi_options /bin/sh -c '. "$_gpuyard_mpi/common.sh"; hostname "$0" && _mpi_shielded "$@"' "$_mpi_name" "$@"
    fi
  done
  _mpi_fail "Open MPI 5 cannot tell the workers on $GPUYARD_NODE apart, since \`unshare\` may not give them host names." \
    "Ask for one worker a node, with more \`gpus\`, or use Open MPI 4."
}

# So that a program's name means the real one.
_mpi_leave_path() {
  _mpi_rest=":$PATH:"
  while case $_mpi_rest in *":$_gpuyard_mpi/bin:"*) true ;; *) false ;; esac do
    _mpi_rest=${_mpi_rest%%":$_gpuyard_mpi/bin:"*}:${_mpi_rest#*":$_gpuyard_mpi/bin:"}
  done
  _mpi_rest=${_mpi_rest#:}
  PATH=${_mpi_rest%:}
}
