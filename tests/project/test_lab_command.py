"""What `rlm-kernel lab` copies and opens. JupyterLab is replaced by a module that prints its arguments."""

import os
import shutil
import subprocess
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from helpers import BIN, ROOT, sized

RELEASED = ROOT / "tests/fixtures/lessons-015ea49"
FIRST, NEW = "01-quickstart.ipynb", "08-can-you-trust-the-count.ipynb"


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


def test_released_lessons_are_kept_and_run_beside_the_new_one(lab, tmp_path):
    lessons = shutil.copytree(RELEASED, tmp_path / "rlm-lessons")
    _, said = lab()
    assert contents(RELEASED).items() < contents(lessons).items()
    assert f"Added rlm-lessons/{NEW}" in said
    assert "course.py, replies.toml" in said
    paths = sorted(lessons.glob("*.ipynb"))
    assert len(paths) == 8
    for path in sized(quick=[paths[0], paths[-1]], full=paths):
        notebook = NotebookClient(nbformat.read(path, 4)).execute(cwd=lessons)
        assert "The scripted reply raised" not in nbformat.writes(notebook)
    assert "It counts 25 refunds. There are 51." in nbformat.writes(notebook)

    opened, said = lab(*said.partition("run: rlm-kernel lab")[2].split())
    assert (contents(opened.parent)["course.py"], said) == ((ROOT / "notebooks/course.py").read_bytes(), "")
