"""How long an edit takes to reach a `dev` worker on an SSH host.

Usage: python -m benchmarks.speed.edits [FILES...]
"""

import os
import random
import statistics
import subprocess
import sys
import time

from benchmarks.speed.bench import bench

EDITS = 30
WATCH = """
import pathlib, time
seen = None
while seen != "last":
    if (text := pathlib.Path("model.py").read_text()) != seen:
        print(seen := text, flush=True)
    time.sleep(0.005)
"""


def delays_s(files: int) -> list[float]:
    """From writing a file here until a process in the worker has read it, and has said so through the shell."""
    with bench() as ready:
        project, found = ready.project, []
        for number in range(files):
            project.write(f"src/{number % 100}/{number}.py", f"# {number}\n" * 400)
        project.write("watch.py", WATCH)
        project.write("model.py", "first")
        project.write(".gitignore", "*.log\n__pycache__/\n")
        subprocess.run(["git", "init", "--quiet", project.root], check=True)
        client = project.start("dev", stdin=subprocess.PIPE)
        print("python3 watch.py", file=client.stdin, flush=True)
        assert client.stdout.readline() == "first\n"
        for text in [*map(str, range(EDITS - 1)), "last"]:
            time.sleep(random.random())  # so that edits fall anywhere between two looks
            began = time.perf_counter()
            project.write("model.py", text)
            assert client.stdout.readline() == f"{text}\n"
            found.append(time.perf_counter() - began)
        project.finish(client)
        return found


if __name__ == "__main__":
    for count in map(int, sys.argv[1:] or ["100", "10000"]):
        samples = delays_s(count)
        times = f"median {statistics.median(samples):.2f} s, slowest {max(samples):.2f} s"
        print(f"{count:,} files: {times}, of {EDITS} edits; load {os.getloadavg()[0]:.1f}", flush=True)
