"""What a release let a user type or import is still there. Each list is read from the release's own code."""

import ast
import re

import pytest
import tomllib

from tests.release.releases import TODAY, newest_unless_in_ci, side_by_side
from tests.release.surfaces import broken, schema_surface

# docs/azure.md names these without their modules. `Names` takes an `AzureStack`.
COMPONENTS = [
    "gpuyard.infra.access.Access",
    "gpuyard.infra.data.Data",
    "gpuyard.infra.network.Network",
    "gpuyard.infra.pool.Pool",
    "gpuyard.spec.azure.AzureStack",
    "gpuyard.spec.azure.Names",
]


@pytest.fixture(scope="module")
def release(release):
    return newest_unless_in_ci(release)


def docs_of(code):
    return "\n".join(path.read_text() for path in [code.tree / "README.md", *code.tree.glob("docs/**/*.md")])


def package_of(code):
    return tomllib.loads((code.tree / "pyproject.toml").read_text())["project"]


def sources_of(code):
    files = {
        path.resolve() for folder in ("gpuyard", "infra", "payload") for path in code.tree.glob(f"{folder}/**/*.py")
    }
    return [path.read_text() for path in files]


def strings_in(sources):
    nodes = [node for source in sources for node in ast.walk(ast.parse(source))]
    return {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}


def test_every_verb_flag_and_argument_is_kept(release):
    released, today = side_by_side(release, lambda code: code.ask("command_line.py", code.tree / "cli.py"))
    assert {"gpuyard train -d means --detach", "gpuyard data put argument 2"} <= set(released["offers"])
    assert broken(released, today) == []


@pytest.mark.parametrize(
    ("kind", "example"),
    [
        ("job", 'job.engine may be "spark"'),
        ("stack", 'stack.config(azure).gpuyard:shares.NAME.tier may be "premium"'),
    ],
    ids=["job", "stack"],
)
def test_every_field_of_a_file_is_kept_with_its_allowed_values(release, project, kind, example):
    released, today = side_by_side(
        release, lambda code: schema_surface(code.client(project).json("schema", kind), kind)
    )
    assert example in released["offers"]
    assert broken(released, today) == []


def test_the_job_and_stack_files_that_a_release_shipped_are_still_valid(release, project):
    jobs = [*release.tree.glob("examples/*/job.yaml"), *release.tree.glob("payload/jobs/*.yaml")]
    (release.tree / "mnist").mkdir(exist_ok=True)  # an input that users download
    released, today = side_by_side(release, lambda code: code.client(project).json("validate", *jobs, cwd=release.tree))
    assert len(released["valid"]) > len(jobs) > 0
    assert today["valid"] == released["valid"]


@pytest.mark.parametrize("script", ["train.py", "predict.py"])
def test_every_flag_of_the_payload_is_kept(release, script):
    released, today = side_by_side(
        release, lambda code: code.ask("payload_flags.py", code.tree / "gpuyard/payload" / script)
    )
    assert f"{script} --decimal may be comma" in released["offers"]
    assert broken(released, today) == []


def test_every_documented_python_name_is_kept_with_its_parameters_and_fields(release):
    documented = set(re.findall(r"(?<![\w/.-])gpuyard(?:\.[A-Za-z_]\w*)+", docs_of(release)))
    entry_points = {target.replace(":", ".") for target in package_of(release)["scripts"].values()}
    names = sorted({"gpuyard.__version__", *documented, *entry_points, *COMPONENTS})
    released, today = side_by_side(release, lambda code: code.ask("python_names.py", *names))
    examples = {"gpuyard.api.submit() takes key by name", "gpuyard.api.Run.id", "gpuyard.infra.yard.Yard.pools"}
    assert {*names, *examples} <= set(released["offers"])
    assert broken(released, today) == []


@pytest.mark.parametrize("table", ["scripts", "optional-dependencies"])
def test_the_package_keeps_its_commands_and_extras(release, table):
    assert package_of(release)[table].keys() <= package_of(TODAY)[table].keys()


def test_every_variable_that_a_release_read_or_documented_is_still_named_in_the_code(release):
    """A weak check, for those that need a cloud, a container or a terminal. test_answers.py tries the others."""
    sources = sources_of(release)
    read = re.findall(r"""(?:environ\[|environ\.get\(|getenv\()["']([A-Z_]+)["']""", "\n".join(sources))
    documented = set(re.findall(r"\b[A-Z]+(?:_[A-Z]+)+\b", docs_of(release))) & strings_in(sources)
    variables = {*read, *documented}
    assert {"AZURE_FEDERATED_TOKEN_FILE", "NO_COLOR", "NCCL_IB_HCA"} <= variables
    assert variables - strings_in(sources_of(TODAY)) == set()
