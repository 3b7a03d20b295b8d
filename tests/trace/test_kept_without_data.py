"""With `trace_data=False` no file holds the data, and yet nothing is bought twice. Every reply is scripted."""

import base64
import io
import re
import zlib
from pathlib import Path

import pytest

from helpers import by_record, command
from loopback import Say, Status, repl
from rlm_kernel import TraceError, llm, llm_batch, llm_map, rlm, rlm_batch
from rlm_kernel.evals import Task, evaluate

MARKER = "Zanzibar"
RECORDS = [f"{MARKER} one", f"{MARKER} two"]
COUNT = repl("labels = llm_map('Kind?', context, name='kind')\nRETURN(list(labels))")


@pytest.fixture(autouse=True)
def _without_data(server, monkeypatch):
    monkeypatch.setenv("RLM_TRACE_DATA", "false")
    server.sub = by_record(lambda _: "plain")


def holders(marker=b"Zanzibar"):
    """The files under the working folder that have the marker, in their bytes or in a packed journal."""
    found = []
    for path in filter(Path.is_file, Path().rglob("*")):
        data = path.read_bytes()
        for packed in re.findall(rb'playback\(\\"([^\\]+)', data):
            data += zlib.decompress(base64.b64decode(packed))
        if marker.lower() in data.lower():
            found.append(str(path))
    return found


def test_the_search_finds_what_is_kept_by_default(server):
    server.script(COUNT)
    rlm.run("Root.", RECORDS, trace_data=True)
    assert {"events.jsonl", "trace.ipynb"} <= {Path(name).name for name in holders()}


def test_a_run_with_children_leaves_no_data_and_is_free_the_second_time(server):
    blocks = [
        "print(context); display(context)",
        "llm(context[0], system=context[1]); llm_batch(context)",
        "raise ValueError(context[0])",
        "rlm('Child ' + context[0], context); rlm_batch([('Plain ' + context[0], context)], max_depth=1)",
    ]
    turns = [Say(f"It says {MARKER}.\n{repl(block)}", reasoning=MARKER) for block in blocks]
    odd = [
        f"Only prose on {MARKER}.",
        f"<think>{MARKER}</think>```json\n{MARKER}\n```\n```python\n'{MARKER}'\n```\n{repl('1')}",
        f"{repl('2')}\n```repl\n'{MARKER}",
    ]
    child = [f"{MARKER}\n{repl('print(context)')}", repl("RETURN(1)")]
    server.plays({"Root": [*turns, *odd, COUNT], "Child": child})
    server.sub = lambda seen: by_record(lambda _: "plain")(seen) if "Kind?" in seen.prompt else "fine"
    run = rlm.run("Root.", RECORDS, instructions=MARKER)
    assert run.value == ["plain", "plain"] and MARKER in run.cells()[0].output
    assert [each.status for each in rlm.runs()] == ["returned"]
    paid = len(server.turns + server.subs)
    assert rlm.run("Root.", RECORDS, instructions=MARKER).value == run.value
    assert len(server.turns + server.subs) == paid
    assert (run.path / "trace.ipynb").exists() and holders() == []


def test_corrections_outlive_a_run_and_hold_no_record(server):
    server.script(COUNT)
    run = rlm.run("Root.", RECORDS)
    run.batches[0].correct({1: "odd"})
    assert run.replay().value == rlm.run("Root.", RECORDS).value == ["plain", "odd"]
    assert list(Path("rlm-labels").glob("*.jsonl")) and holders() == []


def test_a_later_retry_and_an_audit_leave_no_data(server):
    server.script(repl("llm_map('Kind?', context, returns=bool)\nRETURN(1)"))
    server.sub = lambda seen: Status(400, seen.prompt)
    batch = rlm.run("Root.", RECORDS).batches[0]
    server.sub = by_record(lambda _: True)
    assert batch.retry() == [True, True]
    batch.audit(2, judge=lambda record: False)
    assert holders() == []


def test_batches_outside_a_run_leave_no_data_and_are_free_the_second_time(server):
    server.plays({"Child": [f"{MARKER}\n{repl('print(context)')}", repl("RETURN(1)")]})
    llm_map(f"Kind? {MARKER}", RECORDS).correct({0: "odd"})
    server.sub = lambda _: "fine"

    def others():
        return llm_batch(RECORDS), rlm_batch([(f"Child {MARKER}", RECORDS)])

    llm(MARKER)
    assert others() == (["fine", "fine"], [1])
    paid = len(server.turns + server.subs)
    assert llm_map(f"Kind? {MARKER}", RECORDS) == ["odd", "plain"] and others() == (["fine", "fine"], [1])
    assert len(server.turns + server.subs) == paid
    assert len(rlm.runs()) == 2 and holders() == []


def test_a_live_run_resumes_and_its_reruns_inherit_the_setting(server, monkeypatch):
    server.plays(
        {"Root": [repl("print(context)"), COUNT], "More": [repl("print(context)\nRETURN(len(labels))")]}
    )
    run = rlm.run("Root.", RECORDS, max_iterations=1)
    monkeypatch.delenv("RLM_TRACE_DATA")
    resumed = run.resume(max_iterations=3)
    assert resumed.ask("More.").value == 2 and resumed.fork(2).value == ["plain", "plain"]
    assert holders() == []


def test_a_loaded_run_has_its_code_and_answer_and_says_what_it_cannot_do(server):
    server.script(repl("RETURN(list(llm_map('Kind?', [context])))"))
    command("rlm", "Root.", stdin=MARKER.encode())
    [loaded] = rlm.runs()
    assert loaded.value == ["plain"] and "llm_map" in loaded.cells()[0].code
    for action in (loaded.replay, lambda: loaded.fork(1), lambda: loaded.batches):
        with pytest.raises(TraceError, match="trace_data=False"):
            action()


def test_images_are_not_kept(server):
    image = pytest.importorskip("PIL.Image").new("RGB", (8, 8))
    image.save(data := io.BytesIO(), "PNG")
    server.script(repl("RETURN(llm_map('Kind?', context)[0])"))
    server.sub = lambda _: "plain"
    assert rlm.run("Root.", [image]).replay().status == "returned"
    assert holders(data.getvalue()[:4]) == []


def test_piped_input_is_not_kept(server, monkeypatch):
    monkeypatch.delenv("RLM_TRACE_DATA")
    server.script(repl("print(context)\nRETURN(len(context))"))
    command("rlm", "--no-trace-data", "Root.", stdin=MARKER.encode())
    assert [run.value for run in rlm.runs()] == [len(MARKER)] and holders() == []


def test_an_evaluation_leaves_no_data(server):
    server.script(*[f"Only prose on {MARKER}."] * 3)
    server.sub = lambda _: "1"
    results = evaluate([Task(id="a", query="Root.", context=MARKER, answer=1)], strategies=["direct", "rlm"])
    assert {each.cause for each in results} == {None, "no_code"} and holders() == []


def test_a_kernel_and_an_export_leave_no_data(server, kernel):
    server.plays({"Root": [f"{MARKER}\n{repl('print(context)')}", COUNT]})
    assert kernel.run(f"run = rlm.run('Root.', [{MARKER[:3]!r} + {MARKER[3:]!r}])").ok
    assert kernel.run("run.batches[0].correct({0: 'odd'}); run.recompute().value").result == "['odd']"
    server.turn = lambda _: (
        f"{MARKER}\n"
        + repl(
            "def answer(context):\n    return list(llm_map('Kind?', context, name='kind'))\nRETURN(answer(context))"
        )
    )
    assert kernel.run("run.export('kinds.py')").ok
    assert "trace_data=False" in Path("kinds.py").read_text()
    assert len(rlm.runs()) == 2 and holders() == []
