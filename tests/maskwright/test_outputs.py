import errno

import pytest

from maskwright import outputs
from maskwright.errors import UserError


def contents(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def test_the_old_folder_stands_until_the_new_one_is_whole(tmp_path):
    def files(fail):
        yield "inner/a", b"new"
        assert (tmp_path / "inner/a").read_text() == "old"
        if fail:
            raise OSError(errno.ENOSPC, "No space left on device")
        yield "last", b"new"

    outputs.write_folder(str(tmp_path), [(name, b"old") for name in ("inner/a", "part-1", "mine", "last")])
    before = contents(tmp_path)
    outputs.outdate(str(tmp_path))
    with pytest.raises(OSError, match="No space"):
        outputs.write_folder(str(tmp_path), files(fail=True), stale=r"part-\d")
    assert contents(tmp_path) == before | {".outdated": ""}
    outputs.write_folder(str(tmp_path), files(fail=False), stale=r"part-\d")
    assert contents(tmp_path) == {"inner/a": "new", "mine": "old", "last": "new"}


def test_a_command_that_fails_leaves_neither_a_lock_nor_an_empty_folder(tmp_path):
    with pytest.raises(UserError), outputs.locked(str(tmp_path / "new")):
        raise UserError
    assert not list(tmp_path.iterdir())
