import pytest

PROJECT = '[project]\nname = "mine"\ndependencies = ["numpy>=2"]\n'
BUILT = '[build-system]\nrequires = ["hatchling"]\n'


@pytest.fixture
def packages(idle):
    return lambda value: idle.json("train", "--dry-run", f"--set=packages={value}")["packages"]


def test_only_the_files_that_decide_the_install_change_its_digest(idle, packages):
    write = idle.project.write
    write("needs/train.txt", "-r base.txt  # shared\n-c pins.txt\n-e .[gpu]\n./libs/fast\n-f wheels\n")
    deciding = ["needs/base.txt", "needs/pins.txt", "setup.py", "ops/add.cu", "libs/fast/a.py", "needs/wheels/a.whl"]
    for name in [*deciding, "train.py"]:
        write(name, "one")
    digests = [packages("needs/train.txt")["digest"]]
    for name in [*deciding, "train.py"]:
        write(name, "two")
        digests.append(packages("needs/train.txt")["digest"])
    assert (len(set(digests)), digests[-1]) == (1 + len(deciding), digests[-2])


def test_an_editable_project_is_installed_again_for_its_dependencies_and_a_new_package_but_not_an_edit(idle, packages):
    idle.project.write("setup.py", "setup(install_requires=open('lists/deps.txt').readlines())")
    digests = []
    for name, text in [
        ("lists/deps.txt", "a"),
        ("lists/deps.txt", "b"),
        ("new/__init__.py", ""),
        ("new/__init__.py", "x"),
    ]:
        idle.project.write(name, text)
        digests.append(packages('["-e ."]')["digest"])
    assert (len(set(digests)), digests[-1]) == (3, digests[-2])


def test_a_line_that_only_pip_reads_is_left_to_pip(packages):
    assert packages('["torch==2.1.2 --index-url http://127.0.0.1/cu118"]')["needs_pip"]
    assert not packages('["torch==2.1.2 --hash=sha256:00", "--index-url http://127.0.0.1/cu118"]')["needs_pip"]


def test_a_requirements_file_beside_the_code_goes_along_as_its_lines(idle):
    idle.project.write("src/train.py", "")
    idle.project.write("base.txt", "numpy \\\n  >=2\n")
    idle.project.write("requirements.txt", "-r base.txt\n-r requirements.txt\n-e git+https://example.org/a#egg=a\n")
    idle.project.job("true", code="src", packages="requirements.txt")
    found = idle.json("train", "--dry-run")["packages"]
    assert [line.split() for line in found["lines"]] == [["numpy", ">=2"], ["-e", "git+https://example.org/a#egg=a"]]
    assert found["needs_pip"]


def test_a_project_is_itself_installed_only_if_it_can_be_built(idle, packages):
    idle.project.write("pyproject.toml", PROJECT)
    assert packages("pyproject.toml")["lines"] == ["numpy>=2"]
    idle.project.write("pyproject.toml", PROJECT + BUILT)
    idle.project.write("uv.lock", "version = 1\n")
    found = packages("uv.lock")
    assert (found["lines"], found["names"], found["lock"]) == (["-e ./."], ["numpy"], "uv.lock")


def test_a_member_of_a_workspace_has_the_workspaces_lock(idle, packages):
    idle.project.write("pyproject.toml", '[tool.uv.workspace]\nmembers = ["parts/*"]\nexclude = ["parts/apart"]\n')
    idle.project.write("uv.lock", "version = 1\n")
    for name in ("train", "apart"):
        idle.project.write(f"parts/{name}/pyproject.toml", PROJECT)
    assert [packages(f"parts/{name}/pyproject.toml")["lock"] for name in ("train", "apart")] == ["uv.lock", ""]


@pytest.mark.parametrize(
    ("files", "value", "words"),
    [
        ({}, "numpy", "For packages by name, write `[numpy]`"),
        ({"environment.yml": ""}, "environment.yml", "neither pip nor uv reads environment.yml"),
        ({"r.txt": "-r gone.txt"}, "r.txt", "gone.txt: cannot be read"),
        ({"r.txt": "-e ../lib"}, "r.txt", "`r.txt` needs ../lib, which does not exist"),
        ({"r.txt": "dist/a.whl", "dist/a.whl": "", ".gitignore": "dist"}, "r.txt", "`!/dist/a.whl` to .gpuyardignore"),
        ({"pyproject.toml": "[tool.ruff]"}, "pyproject.toml", "names no packages"),
        ({"pyproject.toml": "[project"}, "pyproject.toml", "is not valid TOML"),
        ({"pyproject.toml": PROJECT, "uv.lock": "", ".gitignore": "*.lock"}, "pyproject.toml", "`!/uv.lock`"),
    ],
)
def test_packages_that_could_not_be_installed_are_refused_before_a_node_is_paid_for(idle, files, value, words):
    for name, text in files.items():
        idle.project.write(name, text)
    assert words in idle.cli("train", f"--set=packages={value}", status=2).err
