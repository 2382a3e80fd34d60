"""Provider `slurm`: a cluster whose own scheduler places the runs."""
