"""Runs with the job's own Python, apart from the rest of gpuyard. It needs no more than Python 3.8."""
