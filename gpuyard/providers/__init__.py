"""local, ssh, azure and slurm: how to list, grow and reach a pool's nodes, and how to reach its share."""
