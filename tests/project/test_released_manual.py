"""What users wrote by the released manual, that of commit 12349a3, keeps working.

test_docs.py runs the examples of today's manual, and those of any page in `PINNED`. So a released example must
be in one of the two. `examples.json` holds the hashes of the released examples, by page.
"""

import hashlib
import json
import pkgutil
import re
import sys
from contextlib import closing
from importlib.metadata import distribution
from pathlib import Path

import pytest

from helpers import ROOT, Notebook
from loopback import repl
from rlm_kernel import Scripted, rlm

PINNED = ROOT / "tests/fixtures/12349a3-manual"
RELEASED = json.loads((PINNED / "examples.json").read_text())
ENTRY_POINTS = [
    "rlm_kernel:playback",  # Trace notebooks.
    "rlm_kernel:load_ipython_extension",  # %load_ext.
    "rlm_kernel.evals:analyze",  # Report notebooks.
    "rlm_kernel.cli:ask",  # The installed scripts, and those of a shell block.
    "rlm_kernel.cli:main",
    "rlm_kernel.cli:give",
]


def hashes_of_examples(page):
    """Of each block of Python, and each command of the product."""
    text = page.read_text(encoding="utf-8") if page.exists() else ""
    examples = re.findall(r"^```python\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)
    for block in re.findall(r"^```sh\n(.*?)^```$", text, re.MULTILINE | re.DOTALL):
        lines = block.replace("\\\n", "").splitlines()
        examples += [line for line in lines if line.startswith(("rlm ", "rlm-kernel ", "python weekly.py "))]
    return {hashlib.sha256(example.encode()).hexdigest()[:12] for example in examples}


@pytest.mark.parametrize("page", RELEASED)
def test_every_released_example_is_on_a_page_that_is_run(page):
    pinned = PINNED / Path(page).name
    assert set(RELEASED[page]) <= hashes_of_examples(ROOT / page) | hashes_of_examples(pinned), (
        f"A released example has changed. Pin it: git show 12349a3:{page} > {pinned.relative_to(ROOT)}"
    )


def test_the_entry_points_that_stored_files_name_are_in_place():
    assert all(callable(pkgutil.resolve_name(name)) for name in ENTRY_POINTS)
    scripts = distribution("rlm-kernel").entry_points.select(group="console_scripts")
    assert {"rlm", "rlm-kernel"} <= scripts.names


def test_a_shell_block_has_its_commands():
    model = Scripted([repl("!command -v rlm && command -v rlm-kernel && RETURN found")])
    assert rlm("Go.", "data", model=model, allow="shell") == "found"


def test_a_released_kernelspec_starts_a_kernel_with_the_magics(server, monkeypatch):
    folder = Path("jupyter/kernels/released")
    folder.mkdir(parents=True)
    argv = [sys.executable, "-P", "-m", "rlm_kernel.kernel", "-f", "{connection_file}"]
    spec = {"argv": argv, "display_name": "RLM", "language": "python"}
    (folder / "kernel.json").write_text(json.dumps(spec))
    monkeypatch.setenv("JUPYTER_PATH", str(Path("jupyter").absolute()))
    server.script(repl("RETURN(double(len(context)))"))
    with closing(Notebook("released")) as kernel:
        kernel.value("words = ['a', 'b']; tools = {'double': lambda n: 2 * n}")
        kernel.value("%%rlm words -o n --returns int --tools tools --max-cost 1 --quiet --no-cache\nTwice?")
        assert kernel.value("n") == "4"
