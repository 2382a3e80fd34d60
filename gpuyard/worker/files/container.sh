#!/bin/sh
# The first process of a worker's container. $1 is the worker's control folder.
# With `script` as $2 it runs the script on its input, in place of the job.
#
# A container ends with its first process. So when the worker is being stopped, this one stays until all the others
# have gone: the shell of a command line dies at once, while the trainer below it may still be writing a checkpoint.

image_home=${HOME:-}
if [ "$(id -u 2>/dev/null)" != 0 ]; then
  # The image does not know this user. With a home, `pip install` works; with a name, so does PyTorch.
  export HOME="$1/home" USER=gpuyard LOGNAME=gpuyard
fi

# An image that was built for a user of its own may have programs and packages in that user's home.
if [ -e "$1/image-has-user" ]; then
  for prefix in "$image_home/.local" /home/*/.local; do
    [ -d "$prefix" ] || continue
    export PATH="$PATH:$prefix/bin"
    for packages in "$prefix"/lib/python*/site-packages; do
      ours=$HOME/.local${packages#"$prefix"}
      if [ -d "$packages" ] && [ "$ours" != "$packages" ] && mkdir -p "$ours"; then
        echo "import site; site.addsitedir('$packages')" >>"$ours/image-user.pth"
      fi
    done
  done
fi
[ "$HOME" != "$1/home" ] || export PATH="$HOME/.local/bin:$PATH"

# The usual caches outlive the container. entry.sh takes back those for which the job has a place of its own.
cache=/gpuyard/cache
if [ -d "$cache" ]; then
  export PIP_CACHE_DIR="${PIP_CACHE_DIR:-$cache/pip}" UV_CACHE_DIR="${UV_CACHE_DIR:-$cache/uv}"
  export TORCHINDUCTOR_CACHE_DIR="${TORCHINDUCTOR_CACHE_DIR:-$cache/torchinductor}"
  export TRITON_CACHE_DIR="${TRITON_CACHE_DIR:-$cache/triton}"
  export HF_HOME="${HF_HOME:-$cache/huggingface}" TORCH_HOME="${TORCH_HOME:-$cache/torch}"
  # Between runs the cache is the node's user's, and pip uses no cache that is another's.
  [ "$HOME" = "$1/home" ] || { mkdir -p "$cache/pip" && chown 0 "$cache/pip"; } 2>/dev/null
fi

[ "${2:-}" != script ] || exec /bin/sh -s

[ "${2:-}" != job ] || exec /bin/sh "$1/entry.sh" "$1" # in Apptainer, where the others outlive the first process
[ "$$" = 1 ] || exit 125 # anywhere else, `kill -1` would reach processes that are not the job's

stopping=
trap 'stopping=1; kill -s TERM -- -1' TERM
/bin/sh "$1/entry.sh" "$1" &
wait "$!" 2>/dev/null # or it would say "Terminated" in the log
status=$?
[ ! -e "$1/stopping" ] || stopping=1
while [ -n "$stopping" ] && kill -s 0 -- -1 2>/dev/null; do
  sleep 0.1
done
exit "$status"
