"""`packages`, with the real uv and pip, against an index on loopback."""

import io
import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pip
import pytest
from uv import find_uv_bin

from gpuyard.share.disk import remove_tree
from tests.support.docker import IMAGE
from tests.support.folders import files_holding, find, owners
from tests.support.index import Index, wheel
from tests.support.project import is_alive, until
from tests.support.sshd import UID

VERSIONS = "python3 -c 'import alpha, beta; print(alpha.VERSION, beta.VERSION)'"
# The least that builds an editable wheel. It also leaves a file in the source, as a compiler would.
BACKEND = """
    import os, zipfile

    def build_editable(folder, *_, **__):
        open("src/built.py", "w").write("WHEN = 'at the install'")
        with zipfile.ZipFile(f"{folder}/mine-1-py3-none-any.whl", "w") as wheel:
            wheel.writestr("mine.pth", os.path.abspath("src"))
            wheel.writestr("mine-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: mine\\nVersion: 1\\nRequires-Dist: alpha\\n")
            wheel.writestr("mine-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
            wheel.writestr("mine-1.dist-info/RECORD", "mine.pth,,\\n")
        return "mine-1-py3-none-any.whl"
"""  # noqa: E501
PROJECT = """
    [project]
    name = "mine"
    version = "1"
    dependencies = ["alpha"]

    [build-system]
    requires = []
    build-backend = "backend"
    backend-path = ["."]
"""


@pytest.fixture
def index():
    with Index() as index:
        index.add("alpha", "1.0", ["beta"])
        index.add("beta", "1.0")
        yield index


def job(project, index, command, env=None, **fields):
    project.job(command, strict=True, env={"PIP_INDEX_URL": index.url, **(env or {})}, **fields)


def lines_of(project, state, rank=0):
    return project.log(state["id"], rank=rank).splitlines()


def test_packages_are_installed_once_for_all_workers_runs_and_nodes(project, index):
    project.local(nodes=2, gpus=1)
    project.write("requirements.txt", "alpha\n")
    job(project, index, f"alpha; {VERSIONS}", packages="requirements.txt", sweep={"N": [1, 2]})
    own = sorted(os.listdir(sysconfig.get_path("purelib")))
    trials = project.json("train")
    assert [lines_of(project, one)[-2:] for one in trials] == [["alpha 1.0", "1.0 1.0"]] * 2
    assert sum("[gpuyard] Installing packages with uv" in lines_of(project, one) for one in trials) == 1
    assert [one["packages"] for one in trials] == [{"alpha": "1.0", "beta": "1.0"}] * 2
    assert sorted(os.listdir(sysconfig.get_path("purelib"))) == own
    assert {
        path.stat().st_mode & 0o222 for layer in find(project.home, "cache/packages/*/*") for path in find(layer)
    } == {0}

    index.requests.clear()
    project.local(nodes=3, gpus=1)
    project.write("requirements.txt", "# the same, saved on Windows\r\nalpha\r\n".encode("utf-16"))
    gang = project.json("train", "--set=sweep=", "--set=workers=3")
    assert [lines_of(project, gang, rank) for rank in range(3)] == [["alpha 1.0", "1.0 1.0"]] * 3
    assert index.requests == []

    project.run("rm", trials[0]["sweep"], gang["id"])
    assert not list(project.share.glob("images/*"))


def test_a_rerun_has_the_first_runs_versions_even_when_they_must_be_installed_again(project, index):
    job(project, index, VERSIONS, packages=["alpha"])
    first = project.json("train")
    for folder in [*project.share.glob("images/*"), *find(project.home, "cache/packages")]:
        remove_tree(folder)
    index.add("beta", "2.0")
    assert lines_of(project, project.json("train"))[-1] == "1.0 2.0"
    again = project.json("rerun", first["id"])
    assert (lines_of(project, again)[-1], again["packages"]) == ("1.0 1.0", first["packages"])
    assert lines_of(project, project.json("train")) == ["1.0 2.0"]


def test_an_install_is_ended_by_cancel_and_a_damaged_copy_on_the_share_is_replaced(project, index):
    hanging = f"import os, time\nopen({str(project.scratch / 'pid')!r}, 'w').write(str(os.getpid()))\ntime.sleep(600)"
    project.write("backend.py", hanging)
    project.write("pyproject.toml", PROJECT)
    job(project, index, "alpha", packages=["alpha"])
    run = project.submit("--set=packages=pyproject.toml")
    builder = until(lambda: (project.scratch / "pid").exists() and (project.scratch / "pid").read_text())
    assert project.json("cancel", run)["state"] == "cancelled"
    assert not is_alive(builder)

    project.json("train")
    (pack,) = project.share.glob("images/*/[0-9a-f]*/*")
    pack.write_bytes(pack.read_bytes()[:-10])
    remove_tree(find(project.home, "cache/packages")[0])
    lines = lines_of(project, project.json("train"))
    assert ("on the share is damaged" in lines[0], lines[-1]) == (True, "alpha 1.0")


def test_a_failed_install_shows_the_resolvers_words_and_no_secret(project, index):
    index.login = "ada:t0ps3cret"
    project.write("requirements.txt", f"--index-url http://ada:${{TOKEN}}@{index.address}/simple\nalpha\nbeta>=7\n")
    project.job("true", packages="requirements.txt", secrets=["TOKEN"])
    state = project.json("train", status=1, env={"TOKEN": "t0ps3cret"})
    assert state["reason"] == "setup"
    assert "could not install its packages from requirements.txt" in state["message"]
    assert "only beta==1.0 is available" in " ".join(" ".join(state["evidence"]).split())

    signed = f"beta @ http://ada:${{TOKEN}}@{index.address}/files/beta-1.0-py3-none-any.whl?sig=${{TOKEN}}"
    project.write("requirements.txt", f"--index-url http://ada:${{TOKEN}}@{index.address}/simple\nalpha\n{signed}\n")
    project.json("train", env={"TOKEN": "t0ps3cret"})
    until(lambda: not list(project.share.glob("secrets/*")))
    assert files_holding(project.share, "t0ps3cret") == []


@pytest.mark.parametrize("installer", ["uv", "pip"])
def test_what_the_interpreter_has_is_used_and_never_changed(project, index, installer):
    """`beta` is a vendor's build that no index has. `gamma` is too old. `tool` stands for a launcher like torchrun."""
    base = project.scratch / "my python"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", base], check=True)
    (site,) = base.glob("lib/*/site-packages")
    tool = {"tool.py": "def main():\n    import alpha, beta, gamma\n    print(beta.VERSION, gamma.VERSION)\n"}
    for _, content in (wheel("beta", "0.9+nv"), wheel("gamma", "1.0"), wheel("tool", "1.0", files=tool)):
        zipfile.ZipFile(io.BytesIO(content)).extractall(site)
    (site / "pip").symlink_to(Path(pip.__file__).parent)
    if installer == "uv":
        (base / "bin" / "uv").symlink_to(find_uv_bin())
    (base / "pip.conf").write_text(f"[global]\nindex-url = {index.url}\n")
    index.add("gamma", "2.0")
    before = sorted(os.listdir(site))
    env = {"PATH": f"{base}/bin:/usr/bin:/bin", "PIP_CONFIG_FILE": str(base / "pip.conf")}
    project.job("tool", packages=["alpha", "gamma>=2"], env=env)
    state = project.json("train")
    assert f"[gpuyard] Installing packages with {installer}" in lines_of(project, state)
    assert lines_of(project, state)[-1] == "0.9+nv 2.0"
    assert state["packages"] == {"alpha": "1.0", "beta": "0.9+nv", "gamma": "2.0"}
    assert sorted(set(os.listdir(site)) - {"__pycache__"}) == before


def test_a_locked_project_runs_from_each_runs_own_code(project, index):
    project.write("backend.py", BACKEND)
    project.write("pyproject.toml", PROJECT)
    project.write("src/mine.py", "WORD = 'first'")
    lock = [find_uv_bin(), "lock", "--no-cache", f"--python={sys.executable}", f"--default-index={index.url}"]
    subprocess.run(lock, cwd=project.root, check=True)
    index.add("beta", "2.0")
    command = "python3 -c 'import mine, built, beta; print(mine.WORD, built.WHEN, beta.VERSION)'"
    job(project, index, command, packages="pyproject.toml")
    assert lines_of(project, project.json("train"))[-1] == "first at the install 1.0"
    index.requests.clear()
    project.write("src/mine.py", "WORD = 'second'")
    state = project.json("train")
    assert (lines_of(project, state), index.requests) == (["second at the install 1.0"], [])
    assert not (project.root / "artifacts" / state["id"] / "workdir").exists()


def test_the_cache_outlives_a_run_and_a_host_job_keeps_its_own_settings(project):
    project.job('echo run >> "$GPUYARD_CACHE/runs"; cat "$GPUYARD_CACHE/runs"; echo "[$HF_HOME$PIP_CACHE_DIR]"')
    assert [lines_of(project, project.json("train")) for _ in range(2)] == [["run", "[]"], ["run", "run", "[]"]]


def test_in_containers_over_ssh_a_new_node_asks_the_index_for_nothing(project, lab, dockerd, index):
    shutil.copy(find_uv_bin(), project.scratch)
    hosts = [lab.add(env={"PATH": f"{project.scratch}:/usr/bin:/bin", **dockerd.env}).host for _ in range(2)]
    job(project, index, f"alpha; {VERSIONS}", packages=["alpha"], image=IMAGE)
    lab.declare(hosts[:1], runtime="docker")
    assert lines_of(project, project.json("train"))[-2:] == ["alpha 1.0", "1.0 1.0"]
    index.requests.clear()
    lab.declare(hosts, runtime="docker")
    gang = project.json("train", "--set=workers=2", f"--set=cpus={len(os.sched_getaffinity(0))}")
    assert len(set(gang["history"][0]["nodes"])) == 2
    assert [lines_of(project, gang, rank) for rank in (0, 1)] == [["alpha 1.0", "1.0 1.0"]] * 2
    assert index.requests == []


@pytest.mark.parametrize("root", [False, True])
def test_a_containers_caches_last_and_stay_the_nodes_users(project, ordinary_user, index, root):
    (project.root / "bin").mkdir()
    shutil.copy(find_uv_bin(), project.root / "bin")
    names = ["PIP_CACHE_DIR", "UV_CACHE_DIR", "HF_HOME", "TORCH_HOME", "TRITON_CACHE_DIR"]
    command = f"alpha; mkdir -p $HF_HOME; echo run >> $HF_HOME/runs; cat $HF_HOME/runs; echo ${' $'.join(names)}"
    path = f"/gpuyard/code/bin:{os.path.dirname(os.path.realpath(sys.executable))}:/usr/bin"
    job(project, index, command, {"PATH": path, "TORCH_HOME": "/mine"}, packages=["alpha"], image=IMAGE, root=root)
    project.json("train")
    folders = "/gpuyard/cache/pip /gpuyard/cache/uv /gpuyard/cache/huggingface /mine /gpuyard/cache/triton"
    assert lines_of(project, project.json("train")) == ["alpha 1.0", "run", "run", folders]
    own = project.json("train", "--set=env.XDG_CACHE_HOME=/data", '--set=command=echo "[$HF_HOME]"')
    assert lines_of(project, own) == ["[]"]
    (cache,) = find(project.scratch / "scratch", "cache/jobs")
    assert owners(cache.parent) == {UID}
