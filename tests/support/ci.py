"""Checks that are too slow for `make test`, given what its other tests show."""

import os

import pytest

IN_CI = bool(os.environ.get("GPUYARD_TEST_NO_SKIPS"))


def leave_to_ci(reason):
    if not IN_CI:
        pytest.skip(f"{reason}, so only CI runs this")
