import pytest

from gpuyard import api
from gpuyard.share import layout


def test_the_api_lists_reads_and_removes_runs_and_changes_last_only_for_its_owner(idle, tmp_path):
    first, second = idle.by("ada").finished(), idle.finished()
    idle.share.write({layout.RunPaths(second).log(1, 0): b"a\nb\n"})

    idle.by("bob")
    theirs = api.find("last")
    for change in (theirs.cancel, theirs.remove):
        with pytest.raises(api.Refused, match="may not be your own"):
            change()
    assert [line.text for line in theirs.logs(tail=1)] == ["b"]
    folder = theirs.fetch(tmp_path, code=True, include="*.log")
    assert sorted(path.name for path in folder.iterdir()) == ["code", "logs", "run.json"]
    assert [run.id for run in api.runs(user="ada", state="succeeded", limit=1)] == [second]
    assert api.runs(mine=True) == api.remove_older_than("0s") == []

    idle.by("ada")
    api.find("last").remove()
    assert api.remove_older_than("0s") == [first]
