"""Where files cannot be locked, a run that is still going is told from a crashed one by its process."""

import errno
import json
import os
import sys
from contextlib import closing
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from loopback import repl
from rlm_kernel import Scripted, rlm
from rlm_kernel.cli import main
from rlm_kernel.support import append_only
from rlm_kernel.trace import journal


@pytest.fixture(params=["Windows", "no fcntl", "a file system with no locks"], autouse=True)
def _no_locks(request, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    if request.param == "Windows":
        monkeypatch.setattr(append_only, "sys", SimpleNamespace(platform="win32"))
    elif request.param == "no fcntl":
        monkeypatch.setitem(sys.modules, "fcntl", None)
    else:
        monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", refuse)


def clean():
    return CliRunner().invoke(main, ["clean", "--yes"]).output


def test_clean_keeps_a_run_until_it_has_ended():
    seen = []

    def turn(_):
        seen.extend([clean(), rlm.runs()[0].status])
        return repl("RETURN(1)")

    rlm.run("Go.", model=Scripted(turn))
    assert "Deleted 0" in seen[0] and seen[1] == "running"
    assert "Deleted 1" in clean()


@pytest.mark.parametrize(
    ("writer", "age", "is_running"),
    [
        ({"pid": 2**30}, 0, False),
        ({"time": 0}, 0, False),
        ({"host": "far"}, 0, True),
        ({"host": "far"}, 10**6, False),
    ],
)
def test_a_writer_that_is_gone_keeps_nothing(tmp_path, writer, age, is_running):
    with closing(journal.Journal(tmp_path)) as writing:
        writing.start()
        path, (note,) = tmp_path / journal.NAME, tmp_path.glob("*.writer")
        note.write_text(json.dumps(json.loads(note.read_text()) | writer))
        os.utime(path, (0, path.stat().st_mtime - age))
        assert journal.is_running(path) is is_running
