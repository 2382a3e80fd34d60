"""Stands in for a training script: it minimises Rosenbrock's function, and fails if its steps are too long."""

import os
import sys

rate, momentum = float(os.environ["LR"]), float(os.environ["MOMENTUM"])
x, y, speed_x, speed_y = -1.0, 1.0, 0.0, 0.0
for _ in range(500):
    speed_x = momentum * speed_x + rate * (2 * (1 - x) + 40 * x * (y - x * x))
    speed_y = momentum * speed_y - rate * 20 * (y - x * x)
    x, y = x + speed_x, y + speed_y
    if abs(x) + abs(y) > 1e6:
        sys.exit("It has diverged.")
print(f"loss {(1 - x) ** 2 + 10 * (y - x * x) ** 2:.6g}")
