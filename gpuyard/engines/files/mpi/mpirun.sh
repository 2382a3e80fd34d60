#!/bin/sh
# Stands before the real mpirun or mpiexec, whose name is $1, and has it start each rank through rank.sh.
# shellcheck disable=SC1091,SC2154

. "$_gpuyard_mpi/common.sh"
_mpi_leave_path
_mpi_program=$1
shift

if ! command -v "$_mpi_program" >/dev/null; then
  _mpi_fail "There is no $_mpi_program here. Use an image that has Open MPI, or install or load it in \`setup\`."
fi
_mpi_version=$("$_mpi_program" --version 2>&1)
case $_mpi_version in
  *"(Open MPI) "[123].* | *"(OpenRTE) "[123].*) set -- --allow-run-as-root "$@" ;; # later ones read a variable
  *"Open MPI"* | *OpenRTE*) ;;
  *)
    printf '%s\n' "$_mpi_version" | { read -r first && read -r second; printf '%s\n' "$first" "$second" >&2; }
    _mpi_fail "$(command -v "$_mpi_program") is not Open MPI's, and \`engine: mpi\` launches neither MPICH nor Intel MPI." \
      "Install Open MPI. Or, on one worker, leave out \`engine\` and run $_mpi_program -n \"\$GPUYARD_GPUS\"."
    ;;
esac

# Each word is taken from the front, and what stays of it goes to the back. A `:` begins another program.
_mpi_left=$# _mpi_values=0 _mpi_is_option=1 _mpi_folder=$PWD _mpi_has_program='' _mpi_copied='' _mpi_settings=''
while [ $((_mpi_left -= 1)) -ge 0 ]; do
  _mpi_word=$1
  shift
  if [ "$_mpi_values" != 0 ]; then
    _mpi_values=$((_mpi_values - 1)) _mpi_settings="$_mpi_settings $_mpi_word"
  elif [ "$_mpi_word" = : ]; then
    _mpi_is_option=1 _mpi_folder=$PWD
  elif [ -n "$_mpi_is_option" ]; then
    case $_mpi_word in -bind-to | -map-by | -rank-by) _mpi_word=-$_mpi_word ;; esac # as Open MPI 5 needs them
    _mpi_name=${_mpi_word#-}
    case ${_mpi_word%"$_mpi_name"}${_mpi_name#-} in
      -) continue ;; # `--`, which ends the options
      -x)
        case ${1:-=} in
          *[!A-Za-z0-9_]*) _mpi_values=1 ;;
          *) _mpi_copied="$_mpi_copied $1" _mpi_left=$((_mpi_left - 1)) && shift && continue ;; # the relay copies it
        esac
        ;;
      -wd | -wdir)
        case ${1:-} in /*) _mpi_folder=$1 ;; *) _mpi_folder=$PWD/${1:-} ;; esac
        [ "$_mpi_left" = 0 ] || { _mpi_left=$((_mpi_left - 1)) && shift; }
        continue
        ;;
      -mca | -gmca | -omca | -gomca | -prtemca | -pmixmca | -gpmixmca) _mpi_values=2 ;;
      -c | -n | -np | -N | -npernode | -npersocket | -ppr | -H | -host | -add-host | -hostfile | -add-hostfile | \
        -default-hostfile | -machinefile | -map-by | -mapby | -rank-by | -rankby | -bind-to | -bindto | -rf | -rankfile | \
        -cf | -cartofile | -cpu-list | -cpu-set | -cpus-per-proc | -cpus-per-rank | -am | -tune | -app | -path | -prefix | \
        -preload-files | -launch-agent | -exec-agent | -debugger | -hnp | -ompi-server | -personality | -pset | \
        -max-restarts | -max-vm-size | -report-events | -report-pid | -report-uri | -output | -output-filename | \
        -output-directory | -xml-file | -xterm | -display | -runtime-options | -rtos | -stdin | -timeout | \
        -spawn-timeout | -forward-signals | -stream-buffering | -initial-errhandler | -with-ft | -tmpdir | -h | -help | \
        -memory-alloc-kinds | -arch | -soft | -file) _mpi_values=1 ;;
      -*) ;;
      *)
        # shellcheck disable=SC2016 # each worker has its own
        set -- "$@" --wdir / /bin/sh -c '. "$_gpuyard_mpi/rank.sh";' rank "$_mpi_folder"
        _mpi_is_option='' _mpi_has_program=1
        ;;
    esac
  fi
  set -- "$@" "$_mpi_word"
done
[ -n "$_mpi_has_program" ] || exec "$_mpi_program" "$@"
export _gpuyard_mpi_copied="$_mpi_copied"

# Open MPI refuses interfaces to include beside some to exclude, which Horovod's images and command lines name.
if [ -n "${_mpi_has_chosen:-}" ]; then
  _mpi_settings="$_mpi_settings $(ompi_info --parsable --level 9 --param btl tcp 2>/dev/null)"
  case $_mpi_settings in *"btl_tcp_if_exclude:source:"[!d]* | *" btl_tcp_if_exclude "*) unset OMPI_MCA_btl_tcp_if_include ;; esac
  case $_mpi_settings in *" oob_tcp_if_exclude "* | *" prte_if_exclude "*) unset OMPI_MCA_oob_tcp_if_include PRTE_MCA_prte_if_include ;; esac
fi

# A TERM that is not the run's stop, such as that of `timeout`, ends mpirun. Slurm's comes just before the stop.
trap '_mpi_sleep 1; _mpi_is_stopping || kill -s HUP "$_mpi_pid" 2>/dev/null' TERM INT HUP
{ _mpi_shielded "$_mpi_program" "$@" <&3 3<&- & } 3<&0
_mpi_pid=$!
until wait "$_mpi_pid"; _mpi_status=$?; ! kill -s 0 "$_mpi_pid" 2>/dev/null; do :; done
exit "$_mpi_status"
