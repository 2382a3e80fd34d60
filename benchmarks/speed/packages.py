"""What installed `packages` add to a job's start, over a real sshd. The figure in a container needs root.

.venv/bin/python -m benchmarks.speed.packages
"""

import functools
import os
import sys

from benchmarks.speed.bench import bench, compare, medians
from tests.support.docker import IMAGE, Dockerd
from tests.support.index import Index

PACKAGES = MODULES = 100


def measure(place: str, index: Index, dockerd: Dockerd | None = None) -> None:
    path = f"{os.path.dirname(sys.executable)}:/usr/bin:/bin"  # gpuyard's own Python, and uv
    with bench(env={"PATH": path, **(dockerd.env if dockerd else {})}, runtime="docker" if dockerd else "host") as one:
        one.project.write("requirements.txt", "".join(f"p{number}\n" for number in range(PACKAGES)))
        plain = functools.partial(one.train, f"--set=env.PIP_INDEX_URL={index.url}", f"--set=image={IMAGE}")
        with_packages = functools.partial(plain, "--set=packages=requirements.txt")
        with_packages()
        index.requests.clear()
        ours, without = medians(15, with_packages, plain)
        compare(f"a trivial job with {PACKAGES} packages, {place}", ours, "with none", without)
        print(f"  {ours - without:.3f} s more, and {len(index.requests)} requests to the index")


if __name__ == "__main__":
    with Index() as served:
        for package in range(PACKAGES):
            served.add(f"p{package}", "1.0", files={f"p{package}_lib/m{module}.py": "" for module in range(MODULES)})
        measure("on the host", served)
        if os.geteuid() == 0:
            engine = Dockerd()
            try:
                measure("in a container", served, engine)
            finally:
                engine.stop()
    print(f"load: {os.getloadavg()[0]:.1f}")
