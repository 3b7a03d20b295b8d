"""What `rlm-kernel lab` copies and opens. JupyterLab is replaced by a module that prints its arguments."""

import os
import subprocess
from pathlib import Path

import pytest

from helpers import BIN

FIRST = "01-quickstart.ipynb"


@pytest.fixture
def lab(tmp_path):
    (fake := tmp_path / "fake").mkdir()
    (fake / "jupyterlab.py").write_text("import sys\nif __name__ == '__main__':\n    print(sys.argv[1])")
    env = os.environ | {"PYTHONPATH": str(fake), "JUPYTER_DATA_DIR": str(fake)}

    def run(*words, cwd=tmp_path):
        """Gives the notebook that is opened, and what the user is told."""
        command = [BIN / "rlm-kernel", "lab", *words]
        done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, check=True)
        return Path(done.stdout.strip()), done.stderr

    return run


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def test_from_inside_the_lessons_it_opens_those_lessons(lab, tmp_path):
    lessons = tmp_path / "rlm-lessons"
    assert lab() == (lessons / FIRST, "")
    (lessons / FIRST).write_text("mine")
    (lessons / "data").mkdir()
    assert lab(cwd=lessons) == lab(cwd=lessons / "data") == (lessons / FIRST, "")
    renamed = lessons.rename(tmp_path / "renamed")
    assert lab(cwd=renamed) == (renamed / FIRST, "")
    assert list(tmp_path.rglob(FIRST)) == [renamed / FIRST]
    assert (renamed / FIRST).read_text() == "mine"


def test_only_missing_files_are_copied_and_a_new_folder_gets_a_fresh_set(lab, tmp_path):
    lessons = lab()[0].parent
    fresh = contents(lessons)
    (lessons / FIRST).unlink()
    (lessons / "course.py").write_text("mine")
    lab()
    assert contents(lessons) == fresh | {"course.py": b"mine"}
    assert contents(lab("--folder", "new")[0].parent) == fresh
