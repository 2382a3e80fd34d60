#!/bin/sh
# Runs a visitor's command with the job's variables, on the host or in a container. $1 is the worker's control folder,
# and $2 the file in it that gets this process's id. The rest is the command. Without one, it is a shell.
# shellcheck disable=SC2154 # the supervisor sets these variables
# shellcheck disable=SC3044 # bash's own commands run only in bash

if [ -z "${BASH_VERSION:-}" ] && command -v bash >/dev/null 2>&1; then
  exec bash "$0" "$@"
fi

_gpuyard_control=$1
echo "$$" >"$1/$2"
shift 2

if [ -n "${BASH_VERSION:-}" ] && [ -n "$_gpuyard_reported" ]; then # the setup may have unset some
  for _gpuyard_name in $(compgen -e -X '_gpuyard_*'); do unset "$_gpuyard_name" 2>/dev/null; done
fi
_gpuyard_again=1 # or the variables might start the job's script anew
eval "$_gpuyard_variables" 2>/dev/null
if [ -n "$_gpuyard_terminal" ]; then export TERM="$_gpuyard_terminal"; fi
unset _gpuyard_variables _gpuyard_reported _gpuyard_terminal

# shellcheck disable=SC3045 # every shell in use has these options
ulimit -S -n "$(ulimit -H -n)" 2>/dev/null

if [ "$#" != 0 ]; then
  if [ -e "$1" ] || command -v -- "$1" >/dev/null; then exec "$@"; fi
  printf '[gpuyard] The worker has no program "%s". For a shell line, use: -- sh -c LINE\n' "$1" >&2
  exit 127
fi
[ -n "${BASH_VERSION:-}" ] || PS1="($GPUYARD_RUN) $ " exec /bin/sh
# A ~/.bashrc often puts another Python first, or names other GPUs. Without it, bash would cut the user's history short.
HISTFILE=$_gpuyard_control/history PS1="($GPUYARD_RUN) \W \\$ " exec "$BASH" --norc
