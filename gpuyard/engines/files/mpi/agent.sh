#!/bin/sh
# What mpirun calls in place of ssh. Arguments: ssh's options, which are not used, a host, and the words of a shell
# line to run there.
# shellcheck disable=SC1091,SC2154

. "$_gpuyard_mpi/common.sh"
trap '' TERM # mpirun would take its end for the loss of that worker
while :; do
  case $1 in -[BbcDEeFIiJLlmOopQRSWw]) shift 2 ;; -*) shift ;; *) break ;; esac
done
_mpi_host=$1
shift
# shellcheck disable=SC2016 # mpirun asks which syntax its line must have
if [ "$*" = 'echo $SHELL' ]; then exec echo /bin/bash; fi
{ printf '%s\0' "$_mpi_host" "$*" && env -0; } | _mpi_post "call-$$" || exit
_mpi_await "answer-$$" 0.5
{ read -r _mpi_status && cat >&2; } <"$_mpi_mail/answer-$$"
rm "$_mpi_mail/answer-$$"
exit "$_mpi_status"
