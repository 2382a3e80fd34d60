import pytest

from tests.support.docker import IMAGE


@pytest.fixture
def place(request, project):
    """Sets a stack up, and gives the fields of a job on it."""
    kind, _, client = request.param.partition("-")
    if kind == "local":
        return {}
    lab = request.getfixturevalue("lab")
    if kind == "docker":
        request.getfixturevalue("ordinary_user")
    else:
        request.getfixturevalue("dockerd")  # which keeps these runs, too, out of an ordinary user's tests
        lab.add()
    lab.declare(ssh={"client": client})
    return {"image": IMAGE} if kind == "docker" else {}
