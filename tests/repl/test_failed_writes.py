"""A write that fails leaves the earlier file as it was, and no temporary one."""

import os
from contextlib import contextmanager
from pathlib import Path

import pytest

from rlm_kernel.inputs.images import store
from rlm_kernel.repl.state.outside import File

resource = pytest.importorskip("resource", reason="needs a limit on the size of files")
LARGE = b"\x89PNG" + bytes(2**21)


@contextmanager
def no_room():
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, before[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_an_image_that_does_not_fit():
    with no_room():
        store.write(Path("images"), "a" * 24, LARGE)
    assert os.listdir("images") == []


def test_a_file_that_cannot_be_put_back_until_there_is_room():
    (path := Path("data", "mine")).parent.mkdir()
    path.write_bytes(LARGE)
    path.chmod(0o664)
    kept = File(str(path), room=len(LARGE))
    path.write_text("changed")
    with no_room():
        kept.put_back()
    assert os.listdir("data") == ["mine"] and path.read_text() == "changed"
    kept.put_back()
    assert path.read_bytes() == LARGE and path.stat().st_mode & 0o777 == 0o664
