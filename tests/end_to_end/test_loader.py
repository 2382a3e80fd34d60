"""The loader, as a program on a node."""

import compileall
import json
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


def test_a_new_agent_takes_bytecode_from_the_loaders_package_only_for_the_same_source(tmp_path):
    package = tmp_path / "site" / "gpuyard"
    (package / "agent").mkdir(parents=True)
    shutil.copy(loader.__file__, package / "agent")
    (package / "same.py").write_text("VALUE = 1")
    (package / "other.py").write_text("VALUE = 1")
    compileall.compile_dir(package, quiet=1)
    (tmp_path / "agents").mkdir()
    with zipfile.ZipFile(tmp_path / "agents" / "1-1-ab.zip", "w") as agent:
        agent.writestr("__main__.py", SPY + MAIN)
        for name, source in {"__init__": "", "same": "VALUE = 1", "other": "VALUE = 2"}.items():
            agent.writestr(f"gpuyard/{name}.py", source)
    (config := tmp_path / "node.json").write_text(json.dumps({"share": str(tmp_path), "home": str(tmp_path / "home")}))

    command = [sys.executable, "-I", "-S", package / "agent" / "loader.py", config, "any-role"]
    assert subprocess.check_output(command, text=True) == "['gpuyard', 'gpuyard.other'] 2\n"
