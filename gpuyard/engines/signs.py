"""How frameworks show in processes, logs, backtraces and folders. A job may use them whatever its `engine` is."""

import re

# These pass TERM on to whole process groups, and so to the data loaders.
LAUNCHER = re.compile(
    r"torchrun|accelerate|deepspeed|mpirun|mpiexec|orterun|prterun|orted|prted|horovodrun"
    r"|torch\.distributed\.(run|launch)|accelerate\.commands\.\w+|deepspeed\.launcher\.\w+"
)
# On TERM these kill their ranks within a second. They end by themselves when those have.
OPEN_MPI = re.compile(r"(mpirun|mpiexec)(\.openmpi)?|orterun|prterun|orted|prted")
LOADER = "pt_data_worker"  # the process name of PyTorch's loaders, whose handler for TERM only dies

# A launcher's own report of a failure: its exception, a frame of its traceback, and its log lines.
LAUNCHERS_ERROR = re.compile(r"[\w.]*ChildFailedError|subprocess\.CalledProcessError: Command .* returned non-zero")
LAUNCHERS_FRAME = re.compile(r"File .*(torch/distributed/(run|launch)\.py|accelerate/commands/launch\.py)")
LAUNCHERS_LOG = re.compile(r"torch[/.]distributed[/.]elastic[/.]")

# The files in which a worker stands while it waits for its peers.
WAITS_FOR_PEERS = re.compile(r"/(?:tensorflow|jax|horovod|mpi4py)/|/torch/(?:distributed|autograd|nn/parallel|cuda)/")

CACHE_FOLDER = r"torchinductor_.*"
HUB_CACHE = re.compile(r"(models|datasets|spaces)--.+")  # Hugging Face's, if it has a folder `snapshots`
OUT_OF_SHARED_MEMORY = r"unable to write to file </torch_"
CLASH_OF_FRAMEWORKS = (  # a pattern, and its advice
    r"inconsistency in registered CommandLine options",
    "Two libraries with their own LLVM were loaded, such as PyTorch and TensorFlow, which TensorBoard imports "
    "wherever it finds it. Use an image without TensorFlow, or choose such a Python with `PATH` in `env`.",
)
