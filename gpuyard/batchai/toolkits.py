"""A job's toolkit block as an engine, a number of workers and a command."""

import re
import shlex
from collections.abc import Callable
from dataclasses import field

from gpuyard.batchai.shell import word
from gpuyard.batchai.source import JsonValue
from gpuyard.frozen import frozen

_HOST_FILE = {"AZ_BATCHAI_MPI_HOST_FILE": '"$GPUYARD_MPI_HOSTFILE"'}
_LAUNCHES_MPI = re.compile(r"\b(?:mpirun|mpiexec|horovodrun|AZ_BATCHAI_MPI_HOST_FILE)\b")


@frozen
class Launch:
    command: str
    workers: int = 1
    engine: str = "none"
    variables: dict[str, str] = field(default_factory=dict)  # as shell words
    gpus: int | None = None


def _line(*parts: str) -> str:
    return " ".join(filter(None, (part.strip() for part in parts)))


def _python(block: JsonValue, arguments: str) -> str:
    """Empty without a script. Batch AI gave the arguments to a shell, so they stay as they are."""
    interpreter, script = block.text("pythonInterpreterPath") or "python", block.text("pythonScriptFilePath")
    return script and _line(word(interpreter.strip()), word(script.strip()), arguments)


def _tensorflow(block: JsonValue, nodes: int) -> Launch:
    workers = max(1, block.count("workerCount", nodes))
    first, others = block.text("masterCommandLineArgs"), block.text("workerCommandLineArgs")
    first = first or block.text("commandLineArgs")
    if block.count("parameterServerCount", 0) or "parameterServerCommandLineArgs" in block:
        block.note(
            "parameterServerCount",
            "parameter servers are not started, and a script that needs them will not train. "
            "Move it to tf.distribute.MultiWorkerMirroredStrategy, which reads TF_CONFIG.",
        )
    block.skip("parameterServerCommandLineArgs")
    command = _python(block, first)
    if command and workers > 1 and others not in ("", first):
        command = f'if [ "$GPUYARD_RANK" = 0 ]; then\n  {command}\nelse\n  {_python(block, others)}\nfi\n'
    return Launch(command, workers, "tensorflow", {"AZ_BATCHAI_PS_HOSTS": ""})


def _pytorch(block: JsonValue, nodes: int) -> Launch:
    backend = block.text("communicationBackend").strip().lower() or "gloo"
    if backend not in ("gloo", "nccl"):
        block.note("communicationBackend", "PyTorch's own builds have only gloo and nccl, so gloo is used.")
        backend = "gloo"
    variables = {
        "AZ_BATCHAI_PYTORCH_BACKEND": backend,
        "AZ_BATCHAI_PYTORCH_INIT_METHOD": '"tcp://$MASTER_ADDR:$MASTER_PORT"',
    }
    workers = max(1, block.count("processCount", nodes))
    return Launch(_python(block, block.text("commandLineArgs")), workers, "pytorch", variables)


def _caffe2(block: JsonValue, nodes: int) -> Launch:
    return Launch(_python(block, block.text("commandLineArgs")), nodes)


def _with_mpi(block: JsonValue, nodes: int, command: str) -> Launch:
    """Batch AI spread the processes evenly over the nodes, and toolkits gave each the GPU of its local rank."""
    processes = max(1, block.count("processCount", nodes))
    workers = min(nodes, processes)
    if processes == workers:
        return Launch(command and f"mpirun {command}", workers, "mpi", _HOST_FILE)
    gpus = -(-processes // workers)
    block.note("processCount", f"each process gets a GPU, so a worker has {gpus}. For a job on CPUs, set `gpus: 0`.")
    return Launch(command and f"mpirun -np {processes} {command}", workers, "mpi", _HOST_FILE, gpus)


def _mpi_script(block: JsonValue, nodes: int) -> Launch:
    arguments = block.text("commandLineArgs") or block.text("masterCommandLineArgs")  # as in an early Chainer recipe
    return _with_mpi(block, nodes, _python(block, arguments))


def _mpi_command(block: JsonValue, nodes: int) -> Launch:
    """Each process runs the whole line, also if that has several commands."""
    line = block.text("commandLine").strip()
    return _with_mpi(block, nodes, f"bash -c {shlex.quote(line)}" if re.search(r"[;&|<>\n]|^\w+=", line) else line)


def _configured(program: str, option: str) -> Callable[[JsonValue, int], Launch]:
    """For toolkits that take a Python script, or a config file for their own program."""

    def launch(block: JsonValue, nodes: int) -> Launch:
        block.skip("languageType")
        arguments, config = block.text("commandLineArgs"), block.text("configFilePath")
        native = config and _line(program, option + word(config), arguments)
        command = _python(block, arguments) or native
        return _with_mpi(block, nodes, command) if block.count("processCount", nodes) > 1 else Launch(command)

    return launch


def _custom(block: JsonValue, nodes: int) -> Launch:
    if _LAUNCHES_MPI.search(line := block.text("commandLine")):
        if re.search(r"(?<!\S)--?(?:n|np|N|npernode|ppn|H|hosts?)\s", line):
            block.note(
                "commandLine", "its own counts and hosts are kept. Each worker has a slot for each of its `gpus`."
            )
        return Launch(line, nodes, "mpi", _HOST_FILE)
    if nodes > 1:
        block.note(
            "",
            f"its command ran on the first of {nodes} nodes, and now gets 1 worker. With more `workers`, each runs it.",
        )
    return Launch(block.text("commandLine"))


TOOLKITS: dict[str, Callable[[JsonValue, int], Launch]] = {
    "tensorFlowSettings": _tensorflow,
    "pyTorchSettings": _pytorch,
    "caffe2Settings": _caffe2,
    "horovodSettings": _mpi_script,
    "chainerSettings": _mpi_script,
    "customMpiSettings": _mpi_command,
    "cntkSettings": _configured("cntk", "configFile="),
    "caffeSettings": _configured("caffe train", "--solver="),
    "customToolkitSettings": _custom,
}
