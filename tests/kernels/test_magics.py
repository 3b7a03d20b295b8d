"""The product as a notebook user meets it, through a real kernel."""

import pytest

from helpers import Notebook, until
from loopback import HANG, repl


def test_the_cell_magic_answers_into_a_variable(kernel, server):
    server.script(repl("found = [t for t in context if 'refund' in t]\nRETURN(len(found))"))
    kernel.value("tickets = ['refund please', 'hello']; x = 'expanded'")
    assert kernel.run("%%rlm tickets -o n --returns int --max-iterations 4\nHow many {x} $x?").ok
    assert kernel.value("n, found") == "(1, ['refund please'])"
    assert "How many {x} $x?" in server.turns[0].prompt and "Iteration 1 of 4" in server.turns[0].prompt


@pytest.mark.full_size
def test_several_inputs_become_a_dict_and_returns_may_hold_spaces(kernel, server, tmp_path):
    (tmp_path / "my notes.txt").write_text("from a file")
    server.script(repl("RETURN('c')"), repl("seen = context\nRETURN('a b')"))
    kernel.value("n = 1")
    assert kernel.value("""%%rlm n "my notes.txt" --returns Literal["a b", "d"]\nPick.""") == "'a b'"
    assert kernel.value("seen") == "{'n': 1, 'my notes.txt': 'from a file'}"


def test_mistakes_are_named_before_any_call(kernel, server):
    kernel.value("tickets = 1")
    for line, said in {
        "tikets": "Did you mean tickets?",
        "--max-iteration 3": "Did you mean --max-iterations?",
        "--max-cost lots": "max_cost",
        "-o 1x": "name of a variable",
        "--returns Nope": "Nope",
        "--continue": "no run yet",
        "--model": "needs a value",
    }.items():
        assert said in kernel.run(f"%%rlm {line}\nGo.").reply["evalue"]
    assert not server.requests


def test_a_run_leaves_count_history_and_underscore_alone(kernel, server):
    server.script(repl("for _ in range(3): pass\n'shown'"), repl("RETURN(None)"))
    kernel.value("7")
    kernel.value("rlm('Go.');")
    assert (
        kernel.value("_, len(In), list(Out), get_ipython().execution_count - len(In) <= 0")
        == "(7, 4, [1], True)"
    )
    assert kernel.value("8") == "8" and kernel.value("_") == "8"


def test_return_outside_a_run_shows_the_value_and_stops_without_error(kernel):
    for _ in range(2):
        done = kernel.run("a = 1\nRETURN([a])\na = 2")
        assert (done.ok, done.result, done.of("error"), done.text) == (True, "[1]", [], "")
    assert kernel.value("a") == "1"
    assert not kernel.run("1 / 0").ok


def test_line_magics_and_follow_ups(kernel, server, tmp_path):
    server.script(repl("a = len(context); RETURN(a)"), repl("RETURN(a * 2)"))
    kernel.value("a = 'mine'; text = 'abc'")
    assert "'max_depth': 2" in kernel.value("%rlm config max_depth=2")
    assert kernel.value("%%rlm text\nHow long?") == "3"
    assert kernel.value("%%rlm --continue\nAnd twice that?") == "6"
    assert "How long?" in "".join(server.turns[1].texts)
    assert "And twice that?" in kernel.value("%rlm runs")
    kernel.value("%rlm save out.ipynb")
    assert kernel.value("rlm.load('out.ipynb').value") == "6"
    server.script(repl("text = 0; RETURN(text)"))
    kernel.value("%%rlm\nOverwrite.")
    assert "Put back: text" in kernel.run("%rlm undo").text
    assert kernel.value("text") == "'abc'"


def test_an_interrupt_stops_requests_and_keeps_finished_calls(kernel, server):
    server.sub = lambda seen: seen.prompt if int(seen.prompt) < 10 else HANG
    server.script(repl("results = llm_batch(map(str, range(100)))\nRETURN(len(set(results)))"))
    request = kernel.start("rlm('Go.', concurrency=5)")
    until(lambda: len(server.subs) == 15)
    kernel.manager.interrupt_kernel()
    assert kernel.finish(request).reply["ename"] == "KeyboardInterrupt"
    until(lambda: server.in_flight == 0)
    assert kernel.value("rlm.last.status, len(rlm.last_batch.failures)") == "('interrupted', 90)"
    assert len(server.subs) == 15
    server.sub = lambda seen: seen.prompt
    assert kernel.value("rlm.last.resume().value, len(results)") == "(100, 100)"
    assert (len(server.subs), len(server.turns)) == (105, 1)


@pytest.mark.full_size
def test_an_interrupted_batch_is_completed_by_retry(kernel, server):
    server.sub = lambda seen: seen.prompt if int(seen.prompt) < 10 else HANG
    request = kernel.start("llm_batch(map(str, range(100)))")
    until(lambda: len(server.subs) == 42)
    kernel.manager.interrupt_kernel()
    assert not kernel.finish(request).ok
    server.sub = lambda seen: seen.prompt
    assert kernel.value("rlm.last_batch.retry() == list(map(str, range(100)))") == "True"
    assert len(server.subs) == 132


@pytest.mark.full_size
def test_resume_does_not_count_half_a_loop_twice(kernel, server):
    server.sub = lambda seen: seen.prompt if seen.prompt != "3" else HANG
    server.script(repl("found = []", "for n in range(5): found.append(llm(str(n)))\nRETURN(''.join(found))"))
    request = kernel.start("rlm('Go.')")
    until(lambda: len(server.subs) == 4)
    kernel.manager.interrupt_kernel()
    kernel.finish(request)
    server.sub = lambda seen: seen.prompt
    assert kernel.value("rlm.last.resume().value") == "'01234'"
    assert len(server.subs) == 6


def test_the_extension_gives_the_same_in_a_stock_kernel(server):
    notebook = Notebook("python3")
    try:
        server.script(repl("RETURN(llm('a') + context)"))
        notebook.value("%load_ext rlm_kernel\nllm = 'mine'; text = '!'")
        assert notebook.value("%%rlm text\nGo.") == "'echo a!'"
        assert notebook.value("llm, 'litellm' in __import__('sys').modules") == "('mine', False)"
    finally:
        notebook.close()


@pytest.mark.parametrize(
    ("asked", "said"), [("rlm?", "namespace"), ("llm_map?", "per_call"), ("%%rlm?", "--continue")]
)
@pytest.mark.quick_cases(1)
def test_help_is_there(kernel, asked, said):
    assert said in kernel.run(asked).reply["payload"][0]["data"]["text/plain"]


def test_tab_completion(kernel):
    for typed, wanted in {
        "llm_m": "llm_map",
        "rlm.la": "last_batch",
        "%%rlm --max-c": "--max-cost",
        "%rlm un": "undo",
    }.items():
        matches = kernel.client.complete(typed, reply=True)["content"]["matches"]
        assert any(match.endswith(wanted) for match in matches), (typed, matches)
