"""Checks that are too slow for `make test`, given what its other tests show."""

import os

import pytest


def leave_to_ci(reason):
    if not os.environ.get("GPUYARD_TEST_NO_SKIPS"):
        pytest.skip(f"{reason}, so only CI runs this")
