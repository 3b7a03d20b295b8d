"""A value whose `repr` never ends does not hang the run that made it."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from loopback import repl
from rlm_kernel import Scripted, rlm
from rlm_kernel.repl.state import previews

ENDLESS = "class Endless:\n    def __repr__(self):\n        while True: {}\n"


@pytest.fixture(autouse=True)
def _little_patience(monkeypatch):
    monkeypatch.setattr(previews, "_SECONDS", 0.3)


def run_of(*blocks):
    return rlm.run("Go.", model=Scripted(map(repl, blocks)))


def shown(run):
    return {each["name"]: each["preview"] for each in run.cells()[0].variables}


@pytest.mark.parametrize("work", ["pass", "__import__('time').sleep(600)"])
def test_a_variable_is_previewed_without_it(work):
    run = run_of(ENDLESS.format(work) + "one, held, plain = Endless(), [Endless()], [1]", "RETURN(plain)")
    assert run.value == [1]
    assert shown(run)["one"] == "<Endless whose repr is slow>"
    assert (shown(run)["held"], shown(run)["plain"]) == ("<list whose repr is slow>", "[1]")


def test_it_is_given_up_on_another_thread_too():
    with ThreadPoolExecutor() as pool:
        run = pool.submit(run_of, ENDLESS.format("pass") + "one = Endless()", "RETURN(1)").result()
    assert shown(run)["one"] == "<Endless whose repr is slow>"


@pytest.mark.parametrize(("answer", "kind"), [("Endless()", "Endless"), ("{1: Endless()}", "dict")])
def test_it_can_be_the_answer(answer, kind):
    run = run_of(ENDLESS.format("pass") + f"RETURN({answer})")
    assert type(run.value).__name__ == kind
    assert f"<{kind} whose repr is slow>" in repr(run)


def test_a_repr_runs_on_the_thread_that_made_its_value():
    code = "import sqlite3\ndb = sqlite3.connect(':memory:')\n"
    code += "class Row:\n    def __repr__(self):\n        return str(db.execute('select 7').fetchone())\n"
    assert shown(run_of(code + "row = Row()", "db.close(); RETURN(1)"))["row"] == "(7,)"
