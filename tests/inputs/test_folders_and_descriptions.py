"""Folders, repositories and what the model is told of a context. Every reply is scripted."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from loopback import repl
from rlm_kernel import rlm
from rlm_kernel.kernels.sandbox import unavailable

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="needs git")
ODD = 'src/a "é"\tb\n.py'
TRACKED = [".github/ci.yml", ".gitignore", ".notes", "new.py", ODD, "src/main.py"]


def git(folder, *words):
    subprocess.run(["git", "-C", folder, "-c", "user.name=a", "-c", "user.email=a@b.c", *words], check=True)


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def committed(folder, files):
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "Start"]):
        git(write(folder, files), *words)
    return folder


@pytest.fixture
def project(tmp_path):
    files = {".gitignore": "node_modules\n*.key", ".github/ci.yml": "on: push", "src/main.py": "1", ODD: "2"}
    later = {".notes": "hunter2", "new.py": "3", ".github/a.key": "hunter2", "node_modules/x/y.js": "4"}
    return write(committed(tmp_path / "project", files), later)


@pytest.fixture
def ask(server):
    def run(context, code="list(context.tracked)", **settings):
        server.script(repl(f"RETURN({code})"))
        return rlm.run("Look.", context, **{"max_iterations": 1} | settings)

    return run


def told(run):
    return run.iterations[0].messages[1]["content"]


def test_a_repository_is_described_by_what_git_tracks(ask, project):
    run = ask(project)
    assert run.value == TRACKED and "Use `context.tracked`" in told(run).partition("\n")[0]
    assert (
        "1 file that git ignores" in told(run) and "'src/' (2 files)" in told(run) and "3 '.py'" in told(run)
    )
    assert str(project) in told(run) and "node_modules" not in told(run) and "hunter2" not in told(run)


def test_subfolders_worktrees_and_inner_repositories(ask, project, tmp_path):
    assert ask(project / "src").value == [ODD[4:], "main.py"]
    git(project, "worktree", "add", "-q", tmp_path / "tree")
    assert ask(tmp_path / "tree").value == [".github/ci.yml", ".gitignore", ODD, "src/main.py"]
    committed(project / "module", {"m.py": "5"})
    git(project, "add", "module")
    write(committed(project / "nested", {".gitignore": "out"}), {"out": "6"})
    (project / "src/main.py").unlink()
    run = ask(project)
    assert set(run.value) ^ set(TRACKED) == {"module/m.py", "nested/.gitignore", "src/main.py"}
    assert "'src/main.py' (not on disk)" in run.notices[0]
    shutil.rmtree(project / "module/.git")
    assert "'module' (a submodule that is not checked out)" in ask(project).notices[0]


def test_an_ignored_or_plain_folder_is_its_own_tracked(ask, project, tmp_path):
    run = ask(project / "node_modules")
    assert run.value == ["x/y.js"] and "tracks nothing here" in run.notices[0]
    assert ask(write(tmp_path / "plain", {"a": "1"}), "context.tracked is context").value is True


def test_a_repository_cannot_run_a_program(ask, project, tmp_path):
    git(project, "config", "core.fsmonitor", f"touch {tmp_path}/ran; false")
    assert ask(project).value == TRACKED and not (tmp_path / "ran").exists()


@pytest.mark.parametrize("cause", ["git cannot be run", "dubious ownership"])
def test_when_git_fails_everyone_is_told(ask, project, monkeypatch, cause):
    if cause == "git cannot be run":
        monkeypatch.setenv("PATH", "")
    elif os.geteuid():
        pytest.skip("needs root, to give the repository away")
    else:
        monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
        monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
        os.chown(project, 12345, 12345)
    run = ask(project)
    assert cause in told(run) and cause in run.notices[0] and cause in run.iterations[0].cells[0].error


def test_links_that_are_left_out_are_named(ask, tmp_path):
    folder = write(tmp_path / "data", {"a": "1"})
    (folder / "loop").symlink_to(folder)
    (folder / "gone").symlink_to("nowhere")
    run, said = ask(folder), "Left out: 'gone' (a broken link), 'loop' (a linked folder)."
    assert run.value == ["a"] and said in told(run) and said in run.notices[0]
    assert "gone" not in str(rlm.load(run.save("bare.ipynb", data=False)).notices)


def test_a_child_is_told_the_path_of_its_file(server):
    Path("notes.txt").write_text("Some notes.")
    parent = "import pathlib\nRETURN(rlm('Child.', pathlib.Path('notes.txt')))"
    server.plays({"Root": [repl(parent)], "Child": [repl("RETURN(len(context))")]})
    assert str(Path("notes.txt").absolute()) in told(rlm.run("Root.").children[0])


def test_a_child_gets_tracked_and_no_sample_of_a_hidden_file(server, project):
    child = "rlm_batch([('Child.', context), ('Texts.', dict(context.tracked))])"
    texts = [repl("RETURN(len(context['.notes']))")]
    server.plays(
        {"Root": [repl(f"RETURN([*{child}])")], "Child": [repl("RETURN([*context.tracked])")], "Texts": texts}
    )
    run = rlm.run("Root.", project)
    assert run.value == [TRACKED, 7] and not any("hunter2" in told(each) for each in run.children)


@pytest.mark.skipif(bool(unavailable()), reason=f"no sandbox: {unavailable()}")
@pytest.mark.full_size
def test_the_sandbox_shows_only_hidden_files_that_were_added(ask, project):
    grep = "__import__('os').popen(f'grep -rls -e hunter2 -e refs/heads {context.root}').read()"
    code = f"[[*context.tracked], context.tracked['.github/ci.yml'], isinstance(context.tracked['.notes'], str), {grep}]"
    run = ask(project, code, sandbox=True)
    assert run.value == [TRACKED, "on: push", False, ""] and "sandbox masks" in told(run)
    assert ask(project / "src", sandbox=True).value == [ODD[4:], "main.py"]


@pytest.mark.parametrize(
    ("module", "code", "parts"),
    [
        ("pandas", "m.DataFrame({'a': [1, None]}, index=['x', 'y'])", ["['x', 'y']", "values: 'a': 1"]),
        ("polars", "m.DataFrame({'a': [1, None]})", ["a polars DataFrame", "'a': Int64", "values: 'a': 1"]),
        ("polars", "m.LazyFrame({'a': [1]}).map_batches(lambda _: 1 / 0)", ["LazyFrame", "'a': Int64"]),
        ("pyarrow", "m.table({'a': [1, None]})", ["a pyarrow Table", "'a': int64", "values: 'a': 1"]),
        ("dask.dataframe", "m.from_dict({'a': [1]}, npartitions=1)", ["a Dask DataFrame", "'a': int64"]),
        ("duckdb", "m.sql('select 1 as a')", ["a DuckDB", "'a': INTEGER"]),
        ("numpy", "m.zeros((2, 3))", ["a NumPy ndarray of shape (2, 3)", "float64"]),
    ],
)
def test_a_table_is_described_with_its_library(ask, module, code, parts):
    text = told(ask(eval(code, {"m": pytest.importorskip(module)}), "1"))
    assert all(part in text for part in parts), text


@pytest.mark.parametrize("name", ["src", "src/main.py"])
def test_a_cached_turn_is_not_served_for_another_path(ask, project, server, name):
    copy = Path(shutil.copytree(project, "copy")).absolute()
    for folder in (project, project, copy):
        assert str(folder / name) in told(ask(folder / name, "1", cache=True))
    assert len(server.requests) == 2


def test_a_run_over_a_folder_reruns_after_a_move(server, project, tmp_path):
    (project / "link").symlink_to("src")
    server.script(repl("print(len(context))"), repl("RETURN(len(context))"))
    run = rlm.load(rlm.run("Look.", project).id)
    moved = project.rename(tmp_path / "moved")
    again = [run.replay(context=moved), run.resume(context=moved)]
    again.append(run.fork(2, code="RETURN(len(context))", context=moved))
    assert [(each.value, each.departure) for each in again] == [(4, None)] * 3
    assert len(server.requests) == 2


def test_a_missing_extra_is_told_even_if_the_code_catches_it(server, monkeypatch):
    monkeypatch.setitem(sys.modules, "pypdfium2", None)
    Path("mixed").mkdir()
    Path("mixed/a.pdf").write_bytes(b"%PDF-1.4")
    server.script(repl("try:\n    context['a.pdf']\nexcept Exception:\n    pass\nRETURN(len(context))"))
    [notice] = rlm.run("Which?", Path("mixed")).notices
    assert notice.startswith("a.pdf: it was not read") and "rlm-kernel[documents]" in notice
