import pytest

from gpuyard.plan.value import Plan, Shape
from gpuyard.runs.diagnosis import hint
from gpuyard.runs.journal import Exit

NVML = "Failed to initialize NVML: Unknown Error"


def hint_for(line, code=1, noexec=False, gpus=1, image="any"):
    plan = Plan("run", "run", "true", shape=Shape(1, gpus), image=image)
    return hint(Exit("exit", code=code, tail=[line], noexec=noexec), plan)


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("command.sh: line 1: ./run.sh: Permission denied", 126),
        ("PermissionError: [Errno 13] Permission denied: './tool'", 1),
        ("ImportError: /var/tmp/x/_C.so: failed to map segment from shared object", 1),
    ],
)
def test_a_program_that_is_refused_names_scratch_only_on_a_noexec_disk(line, code):
    assert "`scratch`" in hint_for(line, code, noexec=True)
    assert "noexec" not in hint_for(line, code)


def test_other_failures_on_a_noexec_disk_are_not_blamed_on_it():
    assert hint_for("PermissionError: [Errno 13] Permission denied: '/data'", noexec=True) == ""


def test_nvml_that_fails_is_blamed_on_daemon_reload_only_in_a_container_that_had_gpus():
    assert "daemon-reload" in hint_for(NVML)
    assert "driver does not answer" in hint_for(NVML, image=None)
    assert hint_for(NVML, gpus=0) == ""


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("Failed to initialize NVML: Driver/library version mismatch", "Restart the node"),
        ("nvidia-container-cli: mount error: failed to add device rules: unable to find any", "no-cgroups"),
        ("cannot share the host's network namespace when user namespaces are enabled", "userns-remap"),
        ("LLVM ERROR: inconsistency in registered CommandLine options", "without TensorFlow"),
    ],
)
def test_faults_of_the_host_are_named(line, words):
    assert words in hint_for(line)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("LookupError: setuptools-scm was unable to detect version for /gpuyard/code.", "PRETEND_VERSION"),
        ("could not install its packages.\nModuleNotFoundError: No module named 'torch'", "needs `torch` to be built"),
        ("ModuleNotFoundError: No module named 'torch'", "Name its package in `packages`"),
        ("No module named 'compat.notf'\nImportError: numpy._core.multiarray failed to import", "most often NumPy"),
    ],
)
def test_what_an_install_lacks_is_told_from_what_the_job_lacks(line, words):
    assert words in hint_for(line)
