"""What runs on a Slurm cluster: the calls on its login node, and in each job a head and one task a worker."""
