# shellcheck shell=bash
# For a login shell, since `module` exists only there. Arguments: the PATH from before it, a pool's prelude, and a command.

# Some profiles set the PATH anew. What they have dropped comes back, in front.
IFS=: read -ra _gpuyard_folders <<<"$1"
_gpuyard_dropped=
for _gpuyard_folder in "${_gpuyard_folders[@]}"; do
    case :$PATH: in *:"$_gpuyard_folder":*) ;; *) _gpuyard_dropped+=$_gpuyard_folder: ;; esac
done
export PATH=$_gpuyard_dropped$PATH

_gpuyard_prelude=$2
_gpuyard_command=("${@:3}")
_gpuyard_why=
set --
# Only its own lines count. A site's files, which it may read, are not written to have all their commands succeed.
trap '_gpuyard_why="with status $?, at: $BASH_COMMAND"
[ -n "${BASH_SOURCE[0]:-}" ] || { echo "The prelude of the pool failed $_gpuyard_why" >&2; exit 1; }' ERR
eval "$_gpuyard_prelude"$'\n:' </dev/null >&2
trap - ERR
exec "${_gpuyard_command[@]}"
