# Needs Open MPI and mpi4py: on the host, or in an `image` that you name.
engine: mpi
workers: 2
command: mpirun python3 -m mpi4py train.py
