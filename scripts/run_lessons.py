"""Executes the lessons and saves their outputs in place: `python scripts/run_lessons.py [NOTEBOOK ...]`.

They run in a temporary copy with no key and no settings, so the saved outputs are the scripted stand-in's.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient

LESSONS = Path(__file__).parents[1] / "notebooks"


def refresh(path):
    notebook = nbformat.read(path, 4)
    with tempfile.TemporaryDirectory() as temporary:
        folder = shutil.copytree(LESSONS, Path(temporary, "lessons"), ignore=shutil.ignore_patterns(".*"))
        env = {k: v for k, v in os.environ.items() if not k.startswith("RLM_") and not k.endswith("_API_KEY")}
        env |= {"RLM_API_KEY_FILE": "none", "IPYTHONDIR": temporary}
        client = NotebookClient(
            notebook, record_timing=False, store_widget_state=False, coalesce_streams=True
        )
        client.execute(cwd=folder, env=env)
    nbformat.write(notebook, path)
    print(f"{path.name}: {path.stat().st_size // 1000} KB")


if __name__ == "__main__":
    for path in [*map(Path, sys.argv[1:])] or sorted(LESSONS.glob("*.ipynb")):
        refresh(path)
