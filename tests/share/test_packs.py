import pytest

from gpuyard.share import packs


def pack_of(folder, *paths):
    header = packs.header([packs.Member(path, "folder", 0, 0, "") for path in paths])
    (pack := folder / packs.digest(header)).write_bytes(header)
    return pack


@pytest.mark.parametrize("path", ["", "..", "../a", "a/..", "a/../b", "/a", "a/", "a//b"])
def test_a_pack_with_a_path_that_could_leave_its_folder_is_damaged(tmp_path, path):
    with pytest.raises(packs.DamagedPack):
        packs.members_of(pack_of(tmp_path, "first", path, "last"))


@pytest.mark.parametrize("paths", [[], ["..a", "a../b", "..."]])
def test_a_pack_may_be_empty_or_have_names_with_dots(tmp_path, paths):
    assert [member.path for member in packs.members_of(pack_of(tmp_path, *paths))] == paths
