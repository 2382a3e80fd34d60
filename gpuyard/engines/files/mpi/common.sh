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

# So that a program's name means the real one.
_mpi_leave_path() {
  _mpi_rest=":$PATH:"
  while case $_mpi_rest in *":$_gpuyard_mpi/bin:"*) true ;; *) false ;; esac do
    _mpi_rest=${_mpi_rest%%":$_gpuyard_mpi/bin:"*}:${_mpi_rest#*":$_gpuyard_mpi/bin:"}
  done
  _mpi_rest=${_mpi_rest#:}
  PATH=${_mpi_rest%:}
}
