"""The loader, as a program on a node."""

import compileall
import json
import py_compile
import resource
import shutil
import subprocess
import sys
import zipfile

from gpuyard.agent import loader

MAIN = "from gpuyard import same, other; print(spy.seen, other.VALUE)"
SPY = """
from importlib.machinery import SourceFileLoader as Loader
compile_source = Loader.source_to_code
def spy(self, *arguments, **options):
    spy.seen.append(self.name)
    return compile_source(self, *arguments, **options)
spy.seen, Loader.source_to_code = [], spy
"""


def load(folder, installed, shipped, mode=None, **options):
    """What an agent of the `shipped` sources prints, when the loader's package has the `installed` ones."""
    package = folder / "site" / "gpuyard"
    (package / "agent").mkdir(parents=True)
    shutil.copy(loader.__file__, package / "agent")
    for name, source in installed.items():
        (package / f"{name}.py").write_text(source)
    compileall.compile_dir(package, quiet=1, invalidation_mode=mode)
    (folder / "agents").mkdir()
    with zipfile.ZipFile(folder / "agents" / "1-1-ab.zip", "w") as agent:
        agent.writestr("__main__.py", SPY + MAIN)
        for name, source in {"__init__": "", **shipped}.items():
            agent.writestr(f"gpuyard/{name}.py", source)
    (config := folder / "node.json").write_text(json.dumps({"share": str(folder), "home": str(folder / "home")}))

    command = [sys.executable, "-I", "-S", package / "agent" / "loader.py", config, "any-role"]
    return subprocess.check_output(command, text=True, **options)


def test_a_new_agent_takes_bytecode_from_the_loaders_package_only_for_the_same_source(tmp_path):
    installed = {"same": "VALUE = 1", "other": "VALUE = 1"}
    assert load(tmp_path, installed, installed | {"other": "VALUE = 2"}) == "['gpuyard', 'gpuyard.other'] 2\n"


def test_bytecode_that_could_be_copied_only_in_part_is_compiled_anew(tmp_path):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    sources = {"same": "VALUE = 'x' * 4000", "other": "VALUE = 1"}
    printed = load(tmp_path, sources, sources, py_compile.PycInvalidationMode.CHECKED_HASH, preexec_fn=limit_files)
    assert printed == "['gpuyard', 'gpuyard.same'] 1\n"
