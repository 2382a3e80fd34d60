"""What a job's head and its tasks agree on."""

GREETING = "gpuyard-task"  # from a task, on the output that `srun` carries: this, its rank and its node
TASK_FAILED = f"{GREETING}-failed"  # from a task that could not start, in place of that
OUTAGE_S = 600.0  # a job gives its nodes back when the share has been away for this long
RESERVE = "slurm"  # in the place of a node's name: all of a pool's jobs have one reserve on the share
