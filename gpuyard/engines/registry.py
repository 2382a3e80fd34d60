"""Each engine, by its name in a job file."""

from gpuyard.engines import mpi, pytorch, spark, tensorflow
from gpuyard.plan.engine import Engine

ENGINES: dict[str, Engine] = {
    "none": Engine(),
    "tensorflow": tensorflow.TensorFlow(),
    "pytorch": pytorch.PyTorch(),
    "spark": spark.Spark(),
    "mpi": mpi.Mpi(),
}

BLANK_FIELDS = {spark.FIELD: None}  # programs that read a plan's JSON find these keys in every plan


def is_default_image(image: str) -> bool:
    return any(image in (engine.images or ()) for engine in ENGINES.values())
