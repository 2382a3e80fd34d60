# shellcheck shell=sh
# The first lines of a job. A profile or prelude that waits for a network would hold its nodes until its time limit.
(
    seconds=0
    while [ $((seconds += 1)) -le 600 ]; do sleep 1; done
    echo "The login shell and the pool's prelude have not finished after 10 minutes." >&2
    kill -s KILL $$
) &
export _gpuyard_watch=$!
