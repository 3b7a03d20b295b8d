"""What a picture says of failures, stops, children and replies. Replies are scripted."""

import re
from collections import Counter
from pathlib import Path

import nbformat
import pytest
from test_records_view import COUNT, MAP, TICKETS, Widget, topics, words

from helpers import until
from loopback import HANG, Status, repl
from rlm_kernel import rlm
from rlm_kernel.trace.trace import Trace
from rlm_kernel.views import format


def shown(html):
    """The words of a picture, without the messages and prompts that it quotes."""
    return words(re.sub(r"(?s)<dl>.*?</dl>", "", html))


def marks(html):
    grid = re.search(r'<div class="rlm-marks">(.*?)</div>', html)[1]
    return Counter(re.findall(r"rlm-mark rlm-(\w+)", grid)), re.findall(r">\+([\d,]+)<", grid)


def test_every_failure_is_marked_under_its_own_cause_until_a_retry_mends_it(server):
    failing = {17: 500, 300: 503, 599: 500, 600: 503, 800: 500, 998: 400, 999: 500}

    def sub(seen):
        code = failing.get(int(seen.prompt))
        return Status(code, f"Request req_{seen.prompt}f failed.") if code else "fine"

    server.sub = sub
    server.script(repl("found = llm_batch([str(n) for n in range(1000)])\nRETURN(0)"))
    run = rlm.run("Many", max_calls=2000, retries=0, namespace=(names := {}))
    text, (drawn, left_out) = words(run._repr_html_()), marks(run._repr_html_())
    assert drawn["failed"] == 7 and drawn.total() + sum(map(int, left_out)) == 1000
    assert re.findall(r"(\d) (?:server|rejected): .*?HTTP (\d+)", text) == [
        ("4", "500"),
        ("2", "503"),
        ("1", "400"),
    ]
    assert "slot 17 17 →" in text
    failing = {998: 400}
    names["found"].retry()
    text = words(run._repr_html_())
    assert "999 of 1,000 prompts answered, 1 failed" in text and "999 done 2 failed 6 mended" in text
    assert not re.search(r"\d server:", text) and "mended by a later retry slot 17" in text


def test_a_retry_that_mends_eight_of_a_thousand_leaves_one_whole_batch(kernel, server):
    failing = set(range(17, 1000, 125))
    server.sub = lambda seen: Status(400, "no good") if int(seen.prompt) in failing else "fine"
    first = Widget(kernel, "found = llm_batch([str(n) for n in range(1000)])")
    assert "992 of 1,000 prompts answered, 8 failed" in words(first.html)
    slots = sorted(failing)
    failing.clear()
    retried = Widget(kernel, "found.retry(max_calls=2000)")
    first.send(action="hello")
    for page in (retried, first):
        text = words(page.shows("1,000 of 1,000 prompts answered"))
        assert "8 mended" in text and "failed" not in text and text.count("llm_batch") == 1
        assert f'data-slots="0:1000 {" ".join(f"{slot}:1" for slot in slots)}"' in page.html
    assert words(first.ask("call", of="grid", position=17)).startswith("mended by a later retry slot 17")
    assert words(first.ask("call", of="grid", position=1000)).startswith("done slot 17")


def test_a_picture_saved_in_mid_run_claims_nothing_is_under_way(kernel, server):
    server.script(repl("RETURN(len(llm_batch(list('abcde'))))"))
    server.sub = lambda seen: "fine" if seen.prompt < "c" else HANG
    request = kernel.start("rlm.run('Slow')")
    until(lambda: len(server.subs) == 5 and server.in_flight == 3)
    folder = until(lambda: next(Path().glob(".rlm/2*"), None))
    text = until(lambda: "2 of 5" in (text := shown(rlm.load(folder)._repr_html_())) and text)
    kernel.manager.interrupt_kernel()
    kernel.finish(request)
    assert text.startswith("Unfinished") and "2 done 3 unfinished" in text and ".resume()" in text
    assert not re.search("(?i)running|queued| left", text)


def test_reused_answers_do_not_count_for_the_time_left(server):
    server.sub = lambda seen: "fine" if seen.prompt < "c" else Status(400, "no good")
    server.script(repl("RETURN(len(llm_batch(list('abcde'))))"))
    events = rlm.run("Slow", concurrency=1).replay().trace.events
    reused = next(at for at, each in enumerate(events) if getattr(each, "reused", None))
    (batch,) = Trace(events[: reused + 1], None).run.batch_spans()
    assert batch.answered and format.time_left(batch) == ""


@pytest.mark.parametrize("end", ["saved", "refused", "stopped"])
@pytest.mark.quick_cases(1)
def test_an_export_reads_as_one_and_is_never_to_be_resumed(kernel, server, end):
    server.script(repl("RETURN(len(context))"))
    id = (
        kernel.run("run = rlm.run('Long?', 'abc', quiet=True)\nprint(run.id)").of("stream")[0]["text"].strip()
    )
    good, bad = (repl(f"def answer(context):\n    return {each}") for each in ("len(context)", "3"))
    server.script(*{"saved": [bad, good], "refused": [bad] * 4, "stopped": [bad, HANG]}[end])
    request = kernel.start("run.export('x.py', quiet=False)")
    if end == "stopped":
        until(lambda: len(server.turns) == 3)
        kernel.manager.interrupt_kernel()
    done = kernel.finish(request)
    picture = done.of("update_display_data")[-1]["data"]
    text = shown(picture["text/html"])
    assert "module refused" in text and f"Exports {id}" in text
    assert picture["text/plain"].startswith(
        {"saved": "Exported", "refused": "Failed", "stopped": "Stopped"}[end]
    )
    for each in (text, picture["text/plain"]):
        assert (f"call export() on rlm.load('{id}')" in each) == (end != "saved") and "Answer" not in each
    frames = [each["data"].get("content", {}) for each in done.of("comm_msg")]
    last_words = [each["gone"] for each in frames if "gone" in each]
    assert last_words and "resume" not in " ".join([text, picture["text/plain"], *last_words])


@pytest.mark.full_size
def test_the_line_shown_for_a_spent_budget_goes_on(server):
    server.script(HANG)
    text = shown(rlm.run("Slow", max_seconds=2)._repr_html_())
    server.script(repl("RETURN(1)"))
    line = re.search(r"To go on with a new budget: (\S+\.resume\(\))", text)[1]
    assert eval(line).value == 1


def test_waits_that_differ_only_in_their_figures_are_one_line(server):
    waits = [Status(429, f"Try again in {n}.5ms.", {"retry-after": "0"}) for n in range(5)]
    server.script(*waits, repl("RETURN(1)"))
    assert re.findall(r"Retried[^:]*", rlm.run("Go.")._repr_html_()) == ["Retried 5 times"]


def test_children_are_told_apart_and_a_failed_one_gives_its_whole_reason(server):
    ask = "Summarise the complaints in the tickets of "
    jobs = [("Sum it up", "North"), ("Sum it up", "South"), (ask + "May", ""), (ask + "June", "")]
    server.script(repl(f"rlm_batch({jobs})\nRETURN(0)"))
    server.sub = lambda seen: Status(400, "long, " * 30 + "the cause") if "South" in seen.prompt else "fine"
    html = rlm.run("Kids", max_depth=1)._repr_html_()
    rows = [words(row) for row in re.findall(r'class="rlm-row"[^>]*><summary[^>]*>(.*?)</summary>', html)]
    rows = [row for row in rows if " · " in row]
    assert [row.split(" · ")[:2] for row in rows] == [
        ["0", "'North'"],
        ["1", "'South'"],
        ["2", "…May"],
        ["3", "…June"],
    ]
    assert "the cause" in rows[1]


def test_a_reply_is_shown_as_the_loop_read_it(server):
    python = "```python\nRETURN(2)\n```"
    server.script(repl("x = 1"), python, repl("RETURN(x)"), python)
    first = rlm.run("First")
    second = first.ask("Second")
    assert (first.value, second.value) == (1, 2)
    for run, unrun in ((first, True), (second, False)):
        for each in (run, rlm.load(run.id)):
            assert ("did not run" in shown(each._repr_html_()).partition("Earlier questions")[0]) == unrun
    cells = nbformat.read(second.save("both.ipynb"), 4).cells
    assert [cell.source for cell in cells if cell.cell_type == "code"].count("RETURN(2)") == 1


def test_a_stopped_batch_has_no_failures_and_its_resume_is_drawn_once(kernel, server):
    server.script(repl("RETURN(len(llm_batch(list('abcde'))))"))
    server.sub = lambda seen: "fine" if seen.prompt < "c" else HANG
    request = kernel.start("rlm.run('Slow')")
    until(lambda: len(server.subs) == 5 and server.in_flight == 3)
    kernel.manager.interrupt_kernel()
    text = shown(kernel.finish(request).of("update_display_data")[-1]["data"]["text/html"])
    assert "not finished" in text and "stopped" in text and ").resume()" in text and "failed" not in text
    server.sub = lambda seen: "fine"
    for code, pictures in (("rlm.last.resume()", 1), ("rlm.last", 1), ("display(rlm.last.replay())", 2)):
        assert sum("rlm" in each["metadata"] for each in kernel.run(code).of("display_data")) == pictures


@pytest.mark.full_size
def test_choosing_the_models_label_again_takes_the_correction_back(kernel, server):
    server.script(COUNT)
    server.sub = topics
    first = Widget(kernel, f"context = {TICKETS}\nrun = rlm.run('Refunds?', context)")
    first.ask("correct", row=1, column=2, choice=0)
    replayed = Widget(kernel, "again = run.replay()")
    assert kernel.value("again.value") == "26"
    replayed.ask("correct", row=1, column=2, choice=1)
    assert "1 correction came after this answer" in replayed.shows(
        "Recompute"
    )  # Its code had the correction.
    assert kernel.value("again.replay(quiet=True).value") == "25"
    first.ask("correct", row=1, column=2, choice=1)
    assert (
        "corrected" not in first.page()
        and kernel.value("run.late_changes(), rlm.load(run.id).late_changes()") == "(0, 0)"
    )
    kernel.value(f"rlm.configure(quiet=True)\n{MAP}")
    for batch in ("run.batches[0]", "rlm.load(run.id).batches[0]", "topics"):
        found = kernel.value(f"'corrected' in set({batch}.table().status), {batch}.count('refund')")
        assert found == "(False, 25)"


def test_a_run_is_displayed_in_a_kernel_that_has_shown_no_value_yet(server, kernel):
    server.script(repl("RETURN(7)"))
    (shown,) = kernel.run("run = rlm.run('Go.', quiet=True)\ndisplay(run)").of("display_data")
    assert "<rlm-run data-picture=" in shown["data"]["text/html"]
