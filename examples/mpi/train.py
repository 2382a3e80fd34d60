"""Fits a line. Each rank has its own part of the data, and MPI averages their gradients."""

import json
import os
import random
from pathlib import Path

from mpi4py import MPI

world = MPI.COMM_WORLD
generator = random.Random(world.rank)
points = [(x, 3 * x - 1) for x in (generator.uniform(-1, 1) for _ in range(200))]

slope = offset = 0.0
for step in range(1, 101):
    errors = [(x, slope * x + offset - y) for x, y in points]
    count = world.size * len(points)
    slope -= 0.5 * world.allreduce(sum(x * error for x, error in errors)) / count
    offset -= 0.5 * world.allreduce(sum(error for _, error in errors)) / count
    loss = world.allreduce(sum(error**2 for _, error in errors)) / count
    if world.rank == 0 and step % 10 == 0:
        with open(os.environ["GPUYARD_METRICS"], "a") as metrics:
            print(json.dumps({"step": step, "loss": loss}), file=metrics)

if world.rank == 0:
    print(f"{world.size} ranks found y = {slope:.3f} x {offset:+.3f}")
    Path(os.environ["GPUYARD_OUTPUT"], "line.json").write_text(json.dumps([slope, offset]))
