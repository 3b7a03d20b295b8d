"""Going on with a run that wrote files, which the user may have edited since. Replies are scripted."""

import os
from pathlib import Path

import pytest

from helpers import another_process, command
from loopback import repl
from rlm_kernel import TraceError, rlm
from rlm_kernel.repl.consent.permissions import CHOICES
from rlm_kernel.views.terminal.dialogue import Dialogue

READ = "rows = [line for name in context for line in context[name].split()]"
WRITE = "Path('labels.csv').write_text('theirs')"
CELL = f"from pathlib import Path\n{READ}\n{WRITE}\nrows = set(rows)"
MODULE = f"from pathlib import Path\n\ndef answer(context):\n    {READ}\n    %s\n    return len(set(rows))"
labels, here = Path("labels.csv"), Path()


@pytest.fixture
def yesterday(server, monkeypatch):
    def yesterday(cell=CELL, **settings):
        Path("tickets.txt").write_text("a b b c")
        server.script(repl(cell), repl("RETURN(len(rows))"))
        assert rlm.run("How many?", here, **settings).value == 3
        another_process(monkeypatch)
        return rlm.runs()[-1]

    return yesterday


def files():
    return {path.name: path.read_text() for path in here.iterdir() if path.is_file()}


@pytest.mark.parametrize("edit", ["theirs", "mine, and longer"])
def test_a_file_that_the_run_made_is_no_change_of_its_folder(yesterday, server, monkeypatch, edit):
    run = yesterday()
    labels.write_text(edit)
    before = files()
    server.script(repl("RETURN(len(rows) + 10)"))

    reruns = [run.replay(), run.replay(context=here), run.resume(), run.ask("And ten more?")]

    assert [(each.value, each.departure) for each in reruns] == [(3, None)] * 3 + [(13, None)]
    assert ("labels.csv has changed" in "".join(reruns[0].notices)) == (edit != "theirs")
    another_process(monkeypatch)
    assert [rlm.load(each.id).replay().value for each in reruns] == [3, 3, 3, 13]
    assert files() == before


def test_a_rebuild_that_is_allowed_to_writes_the_edited_file_anew(yesterday):
    run = yesterday()
    labels.write_text("mine")
    replayed = run.replay(allow=["overwrite"])
    assert labels.read_text() == "theirs"
    replayed.undo()
    assert labels.read_text() == "mine"


def test_a_folder_that_did_change_says_how_to_go_on(yesterday, server):
    run = yesterday()
    Path("empty.txt").touch()
    server.script(repl("RETURN(len(rows) + 10)"))
    with pytest.raises(TraceError, match=r"as it is now, pass context=Path\("):
        run.ask("And ten more?")
    assert run.resume(context=here).value == 3
    assert run.ask("And ten more?", context=here).value == 13


def test_a_follow_up_pays_nothing_if_its_rebuild_is_cut_short(yesterday, server):
    run = yesterday(CELL.replace(WRITE, "with open('log.txt', 'a') as log: log.write('x')"))
    turns = len(server.turns)
    server.script(repl("RETURN(len(rows))"))

    refused = run.ask("Again?")

    assert refused.status == "failed" and 'allow=["overwrite"]' in refused.error
    assert len(server.turns) == turns and Path("log.txt").read_text() == "x"
    assert run.ask("Again?", allow=["overwrite"]).value == 3


def test_a_follow_up_pays_nothing_if_a_cell_fails_this_time(yesterday, server):
    Path(".stop").touch()
    run = yesterday(CELL.replace(WRITE, "Path('.stop').read_text()"))
    Path(".stop").unlink()
    turns = len(server.turns)
    assert "FileNotFoundError" in run.ask("Again?").error and len(server.turns) == turns


@pytest.mark.parametrize(
    ("edit", "action", "allow"),
    [
        ("theirs", WRITE, []),
        ("mine", WRITE, []),
        ("mine", "Path('labels.csv').rename('old.csv')", []),
        ("mine", f"{WRITE}; Path('out').mkdir(); Path('out/new').touch()", ["overwrite"]),
        ("mine", "Path('tickets.txt').write_text('a b c')", ["overwrite"]),
    ],
)
def test_the_check_of_an_export_leaves_every_file_as_it_was(yesterday, server, edit, action, allow):
    run = yesterday()
    labels.write_text(edit)
    before, names = files(), os.listdir()
    server.script(repl(MODULE % action))

    run.export("weekly.py", allow=allow).unlink()

    assert files() == before and sorted(os.listdir()) == sorted(names)


def test_the_command_promises_no_undo(server):
    labels.write_text("mine")
    server.script(repl(f"from pathlib import Path; {WRITE}"), repl("RETURN(1)"))
    said = str(command("rlm", "Go.", "--allow", "overwrite", stdin=b"data").stderr)
    assert "no copy is kept: labels.csv" in said and "undo()" not in said


@pytest.mark.parametrize(("typed", "answer"), [(["o", "once"], "y"), (["o", ""], "n"), (["No"], "n")])
def test_an_unknown_answer_is_asked_again(typed, answer):
    lines = iter(typed)
    assert Dialogue(None, lambda _: next(lines)).choose(None, "May it?", CHOICES) == answer
    assert next(lines, None) is None
