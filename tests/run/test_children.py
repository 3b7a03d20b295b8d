"""Children: in this process, side by side in warm kernels, and from the shell."""

import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from helpers import BIN, command, is_gone, until
from loopback import HANG, repl
from rlm_kernel import ConfigError, rlm, rlm_batch


def test_a_single_child_has_its_own_namespace_and_its_context_by_reference(server):
    server.plays(
        {
            "Root": [repl("mine = 1; RETURN(rlm('Child.', context) is context and 'its' not in dir())")],
            "Child": [repl("its = 2; assert 'mine' not in dir(); RETURN(context)")],
        }
    )
    run = rlm.run("Root question.", object(), instructions="Only for the root.")
    child, told = run.children[0], server.turns[1].prompt
    assert run.value is True and (child.depth, child.parent, child.query) == (1, run, "Child.")
    assert "Root question." in told and "of 7, depth 1" in told and "Only for the root." not in told
    assert rlm.last is run and len(rlm.runs()) == 1


@pytest.mark.parametrize("start", ["rlm({}, context)", "rlm_batch([({}, context)])[0]"])
def test_a_depth_three_tree_has_one_budget_and_one_trace(server, start):
    server.sub = lambda seen: seen.prompt.replace("\n\n", " / ")
    server.plays({f"Q{n}": [repl(f"RETURN({start.format(repr(f'Q{n + 1}'))})")] for n in range(3)})
    run = rlm.run("Q0", "the data", max_children=1)
    assert run.value == "the data / Q3" and "of 4, depth 2" in server.turns[2].prompt
    deepest = rlm.load(run.id).children[0].children[0].children[0]
    assert (deepest.depth, deepest.iterations, len(deepest.calls), run.usage.sub.calls) == (3, [], 1, 3)
    again = rlm.load(run.id).replay()
    assert (again.value, again.departure, len(server.requests)) == (run.value, None, 4)
    rlm.run("Q0", "the data", max_calls=2, max_iterations=1, cache=False)
    assert len(server.requests) == 4 + 3


def test_nested_batches_do_not_deadlock_and_a_kernel_can_hold_a_single_child(server):
    server.plays(
        {
            "Root": [repl("RETURN(rlm_batch([('Middle', n) for n in range(3)]))")],
            "Middle": [
                repl("RETURN(rlm_batch([('Leaf', context)] * 2) + [rlm('Leaf', context, returns=int)])")
            ],
            "Leaf": [repl("RETURN(llm(str(context), returns=int) * 10)")],
        }
    )
    server.sub = lambda seen: seen.prompt[0]
    assert rlm("Root", max_children=2) == [[0] * 3, [10] * 3, [20] * 3]


def test_kernels_stay_warm_are_wiped_and_hold_neither_keys_nor_litellm(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-dummy-0123456789abcdef")
    server.turn = repl(
        "import os, sys\nclean = 'left' not in dir() and 'LEFT' not in os.environ and 'litellm' not in sys.modules\n"
        "left = os.environ['LEFT'] = '1'\nRETURN((os.getpid(), clean, os.getcwd(), os.environ.get('OPENAI_API_KEY')))"
    )
    results = rlm_batch(["a", "b"], max_children=1) + rlm_batch(["c"])
    assert set(results) == {(results[0][0], True, os.getcwd(), None)} and results[0][0] != os.getpid()
    assert [run.query for run in rlm.runs()] == ["a", "b", "c"]


def test_contexts_tools_and_values_cross_or_say_why_not(server):
    class Box:
        def __init__(self, size):
            self.size = size

    server.turn = lambda seen: [repl("RETURN(n for n in ())"), repl("RETURN(grow(context))")][
        seen.iteration - 1
    ]
    [box] = rlm_batch(
        [("Grow.", Box(1))], tools={"grow": lambda box: Box(box.size + 1)}, returns=Box | object
    )
    assert isinstance(box, Box) and box.size == 2 and "cannot be copied" in server.turns[1].prompt
    with pytest.raises(ConfigError, match=r"Item 1 of tasks: its context cannot be copied.*generator"):
        rlm_batch(["fine", ("bad", (n for n in ()))])


@pytest.mark.full_size
def test_a_child_that_fails_crashes_or_hangs_costs_its_siblings_nothing(server):
    scripts = {
        "Root": [
            repl("found = rlm_batch(['Idle', 'Crash', 'Hang', 'Fine'], cell_timeout=1)", "RETURN(len(found))")
        ],
        "Idle": ["No code."] * 3,
        "Crash": [repl("import ctypes; ctypes.string_at(0)")],
        "Hang": [repl("sum(range(10**13))")],
        "Fine": [repl("RETURN('fine')")],
    }
    server.plays(scripts)
    found = rlm.run("Root").variables["found"]
    assert [failure.kind for failure in found.failures] == ["failed", "crashed", "crashed"] and found[
        3
    ] == "fine"
    assert "cell_timeout" in found[2].message
    assert repr(rlm.last.replay().variables["found"]) == repr(found)
    scripts.update({name: [repl("RETURN('mended')")] for name in ("Idle", "Crash", "Hang")})
    assert found.retry() == ["mended"] * 3 + ["fine"]


def test_an_interrupt_ends_the_tree_and_resume_pays_only_for_the_rest(kernel, server):
    server.plays(
        {
            "Root": [repl("RETURN(rlm_batch([('Child', n) for n in 'abc']))")],
            "Child": [repl("first = llm(context)", "RETURN(first + llm(context * 2))")],
        }
    )
    server.sub = lambda seen: HANG if seen.prompt in ("bb", "cc") else seen.prompt
    request = kernel.start("rlm('Root')")
    until(lambda: len(server.subs) == 6 and server.in_flight == 2)
    until(lambda: any(child.status == "returned" for child in rlm.runs()[0].children))
    kernel.manager.interrupt_kernel()
    assert kernel.finish(request).reply["ename"] == "KeyboardInterrupt"
    assert (
        kernel.value("[c.status for c in rlm.last.children]") == "['returned', 'interrupted', 'interrupted']"
    )
    server.sub = lambda seen: seen.prompt
    assert kernel.value("rlm.last.resume().value") == "['aaa', 'bbb', 'ccc']"
    assert (len(server.turns), len(server.subs)) == (4, 8)


def test_no_kernel_outlives_a_killed_host(server):
    server.plays(
        {"Root": [repl("rlm_batch(['Child'] * 2)")], "Child": [repl("llm('x'); sum(range(10**13))")]}
    )
    host = subprocess.Popen([BIN / "rlm", "Root"], stdin=subprocess.DEVNULL)
    until(lambda: len(server.subs) == 2)
    kernels = psutil.Process(host.pid).children(recursive=True)
    host.send_signal(signal.SIGKILL)
    host.wait()
    assert len(kernels) == 2
    until(lambda: all(is_gone(kernel.pid) for kernel in kernels))


@pytest.mark.full_size
def test_a_pipeline_joins_the_runs_tree_and_budget(server):
    script = """%%bash
shout=$(head -n 1 "$RLM_INPUT" | rlm-kernel llm "Shout:")
plain=$(rlm-kernel llm "No input.")
rlm-kernel llm "x" --max-calls 99 2>&1
RETURN "$shout, $plain, $(rlm "Count." < "$RLM_INPUT")"
"""
    server.plays({"Root": [repl(script)], "Count": [repl("RETURN(len(context.split()))")]})
    server.sub = lambda seen: seen.prompt.split()[-1].upper()
    done = command("rlm", "Root", "--allow", "shell", stdin=b"one\ntwo\n")
    assert done.stdout == "ONE, INPUT., 2\n"
    [run] = rlm.runs()
    assert (run.usage.sub.calls, run.children[0].depth, (run.path / "input").read_text()) == (
        3,
        1,
        "one\ntwo\n",
    )
    assert "max_calls cannot be set" in run.iterations[0].cells[0].output
    assert run.replay(allow="shell").value == "ONE, INPUT., 2"


def test_a_500_page_text_is_summarised_section_by_section(server):
    """The text is generated and the replies are scripted: this shows that every page reaches exactly one call."""
    Path("book.txt").write_text("".join(f"Page {n}. {'Words go here. ' * 200}\n" for n in range(1, 501)))
    server.sub = lambda seen: ",".join(line.split(".")[0][5:] for line in seen.prompt.splitlines()[1:])
    server.plays(
        {
            "Book": [
                repl("RETURN(','.join(rlm_batch([('Section', s) for s in partition(context, 80_000)])))")
            ],
            "Section": [
                repl("RETURN(','.join(llm_batch(['Summarise:\\n' + p for p in partition(context, 16_000)])))")
            ],
        }
    )
    assert rlm("Book", Path("book.txt"), max_children=2) == ",".join(map(str, range(1, 501)))
    assert len(rlm.last.children) == 20


def test_a_batch_of_runs_made_by_the_user_is_journalled_as_it_goes(server):
    def watching(_):
        stored.extend((run.status, run.query) for run in rlm.runs())
        return "fine"

    stored, server.sub, server.turn = [], watching, repl("RETURN(llm('x') + context)")
    assert rlm_batch([("Only.", "!")]) == ["fine!"] and stored == [("running", "Only.")]
    assert rlm.load(rlm.runs()[0].path / "trace.ipynb").replay().value == "fine!"
