"""Describe the Python that runs this."""

import glob
import json
import os
import platform
import site
import sys


def main() -> None:
    sites = [*site.getsitepackages(), site.getusersitepackages()]
    first = next((index for index, folder in enumerate(sys.path) if folder in sites), len(sys.path))
    folders = [folder for folder in sys.path[first:] if os.path.isdir(folder)]
    metadata = (".dist-info", ".egg-info", ".egg-link", ".pth")
    jupyter = glob.glob(f"{glob.escape(sys.prefix)}/*/jupyter/*")
    name = f"python{sys.version_info[0]}.{sys.version_info[1]}{'t' if 't' in sys.abiflags else ''}"
    answer = {
        "executable": os.path.realpath(sys.executable),
        "version": platform.python_version(),
        "platform": " ".join([sys.platform, platform.machine(), *platform.libc_ver()]),
        "site": f"lib/{name}/site-packages",
        "folders": folders,
        "installed": sorted(name for folder in folders for name in os.listdir(folder) if name.endswith(metadata)),
        "links": {os.path.relpath(path, sys.prefix): path for path in sorted(jupyter)},
    }
    with open(os.path.join(os.path.dirname(__file__), "answer.json"), "w") as file:
        json.dump(answer, file)
