#!/bin/sh
# Runs a job's setup and then its command, on the host or in a container.
# $1 is the worker's control folder. With `command` as $2 it runs only that, after the setup has run.
# shellcheck disable=SC1091,SC2154 # the files that are read here, and their variables, are made for each worker
# shellcheck disable=SC3044 # bash's own commands run only in bash

if [ -z "${BASH_VERSION:-}" ] && command -v bash >/dev/null 2>&1; then
  exec bash "$0" "$@"
fi

_gpuyard_control=$1
_gpuyard_code=$PWD
. "$_gpuyard_control/settings.sh"
. "$_gpuyard_control/checkpoints.sh"
if [ -n "${BASH_VERSION:-}" ]; then
  . "$_gpuyard_control/failures.sh"
else
  _gpuyard_watch() {
    if [ "$1" = command ] && [ -n "$_gpuyard_strict" ]; then
      echo "[gpuyard] Without bash, \`strict\` stops at a line that fails, but sees only the last member of a pipeline."
      set -e
    fi
  }
fi

# The supervisor keeps the variables for visitors. They hold secrets, so they go through a pipe. It is opened for
# reading too, which never waits.
_gpuyard_report_exports() {
  [ -p "$_gpuyard_control/exports" ] || return 0
  {
    export -p
    # shellcheck disable=SC3045 # only in bash
    if [ -n "${BASH_VERSION:-}" ]; then export -pf; fi
    command printf '\0'
  } 1<>"$_gpuyard_control/exports"
} 2>/dev/null

# container.sh moves these caches to the node. But models may already lie in their usual place, or in the job's own.
_gpuyard_respect_caches() {
  if [ -n "${XDG_CACHE_HOME:-}" ] || [ -d "${HOME:-}/.cache/huggingface" ]; then
    [ "${HF_HOME:-}" != /gpuyard/cache/huggingface ] || unset HF_HOME
  fi
  if [ -n "${XDG_CACHE_HOME:-}" ] || [ -d "${HOME:-}/.cache/torch" ]; then
    [ "${TORCH_HOME:-}" != /gpuyard/cache/torch ] || unset TORCH_HOME
  fi
}

_gpuyard_prepare() {
  . "$_gpuyard_control/variables.sh"
  : >"$_gpuyard_control/variables.sh" # it held the secrets
  _gpuyard_respect_caches
  if [ -d "$_gpuyard_control/hook" ]; then
    export PYTHONPATH="$_gpuyard_control/hook${PYTHONPATH:+:$PYTHONPATH}"
  fi
  _gpuyard_report_exports
  # shellcheck disable=SC3045 # every shell in use has these options
  ulimit -S -n "$(ulimit -H -n)" 2>/dev/null
}

# Under bash, a command line gets a new shell, so that the setup's options, traps and background jobs stay behind. That
# shell reads the setup's functions and unexported variables from a file.
_gpuyard_hand_over() {
  builtin shopt -p extglob # its functions may need that
  for _gpuyard_name in $(builtin compgen -A function -X '_gpuyard_*'); do
    builtin declare -f -- "$_gpuyard_name"
  done
  for _gpuyard_name in $(builtin compgen -v -X '_gpuyard_*'); do
    case $_gpuyard_known in *" $_gpuyard_name "*) continue ;; esac
    _gpuyard_text=$(builtin declare -p "$_gpuyard_name") || continue
    _gpuyard_text=${_gpuyard_text#declare }
    case ${_gpuyard_text%% *} in # its attributes
      *[xr]*) ;;
      *) builtin printf 'declare %s\n' "$_gpuyard_text" ;;
    esac
  done
}

# MKL, OpenBLAS and NumExpr follow OpenMP's variable. TensorFlow and Hugging Face's tokenizers have their own.
_gpuyard_limit_threads() {
  if [ -n "$_gpuyard_threads" ] && [ -z "${OMP_NUM_THREADS:-}" ]; then
    export OMP_NUM_THREADS="$_gpuyard_threads"
    export TF_NUM_INTRAOP_THREADS="${TF_NUM_INTRAOP_THREADS:-$_gpuyard_threads}"
    export RAYON_NUM_THREADS="${RAYON_NUM_THREADS:-$_gpuyard_threads}"
  fi
}

# A file that is older than `started` is not the command's. File times move in steps of a few milliseconds, so this
# waits for the next step.
_gpuyard_mark_start() {
  if [ -s "$_gpuyard_control/setup.sh" ]; then : >"$_gpuyard_control/prepared"; fi
  _gpuyard_tries=0
  while : >"$_gpuyard_control/started" && [ $((_gpuyard_tries += 1)) -lt 50000 ]; do
    # shellcheck disable=SC3013 # every shell in use has -nt
    if [ "$_gpuyard_control/started" -nt "$_gpuyard_control/prepared" ]; then break; fi
  done
}

# A command that is a list of words.
_gpuyard_exec() {
  if [ -n "${BASH_VERSION:-}" ] && builtin declare -F -- "$1" >/dev/null; then
    "$@"
  else
    exec "$@"
  fi
}

_gpuyard_setup() {
  _gpuyard_ifs=$IFS
  if [ -n "${BASH_VERSION:-}" ]; then
    _gpuyard_known=" BASH_REMATCH OLDPWD OPTARG PIPESTATUS REPLY _ $(builtin compgen -v -S ' ' -P ' ') "
  fi
  _gpuyard_watch setup
  set -e
  . "$_gpuyard_control/setup.sh"
  { _gpuyard_after_setup; } 2>/dev/null
  cd "$_gpuyard_code" || exit
  _gpuyard_start
}

_gpuyard_after_setup() {
  set +aCefux
  trap - EXIT
  IFS=$_gpuyard_ifs
  if [ -n "${BASH_VERSION:-}" ]; then
    _gpuyard_unwatch
    # Only where it will be read, and so emptied. A launcher runs the command on rank 0 alone.
    case $_gpuyard_is_words/$_gpuyard_launcher/$GPUYARD_RANK in
      //* | */?*/0) (unset IFS && _gpuyard_hand_over) >"$_gpuyard_control/inherited.sh" ;;
    esac
  fi
}

# It does not return, so that what the setup has declared lasts for the command.
_gpuyard_start() {
  _gpuyard_respect_caches
  _gpuyard_limit_threads
  _gpuyard_link_checkpoints
  _gpuyard_report_exports
  _gpuyard_mark_start
  set -- "${BASH:-/bin/sh}" "$0" "$_gpuyard_control" command
  if [ -n "$_gpuyard_launcher" ]; then
    case $_gpuyard_launcher in *.sh) exec /bin/sh "$_gpuyard_control/$_gpuyard_launcher" "$@" ;; esac
    exec python3 "$_gpuyard_control/$_gpuyard_launcher" "$@"
  elif [ -n "${BASH_VERSION:-}" ] && [ -z "$_gpuyard_is_words" ]; then
    exec "$@"
  fi
  _gpuyard_watch command
  if [ -n "$_gpuyard_is_words" ]; then
    . "$_gpuyard_control/command.sh"
  else
    (set -- && . "$_gpuyard_control/command.sh") # so that `wait` does not wait for what the setup started
  fi
  exit
}

if [ "${2:-}" != command ]; then
  _gpuyard_prepare
  if [ -s "$_gpuyard_control/setup.sh" ]; then _gpuyard_setup; else _gpuyard_start; fi
fi

set --
if [ -s "$_gpuyard_control/inherited.sh" ]; then
  . "$_gpuyard_control/inherited.sh"
  : >"$_gpuyard_control/inherited.sh" # it may hold a copy of a secret
fi
_gpuyard_restore_typed
_gpuyard_watch command
. "$_gpuyard_control/command.sh"
