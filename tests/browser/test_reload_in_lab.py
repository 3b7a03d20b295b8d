"""What a page and its saved notebook say after a reload or a restart, in real JupyterLab. Replies are scripted."""

import pytest
from test_widget_in_lab import (  # noqa: F401
    COUNT,
    TICKETS,
    WIDGET,
    Gate,
    answer,
    expect,
    half_of_forty,
    lab,
    model,
    pytestmark,
    start,
    status,
    topics,
)

import browser
from helpers import until
from loopback import repl

# ruff: noqa: F811


def saved(tab, cell=1):
    return tab.save().cells[cell].outputs[0].data


@pytest.mark.parametrize(
    ("app", "kernel", "is_away"), [("lab", "rlm", False), ("notebook", "rlm", True), ("lab", "python3", True)]
)
def test_a_notebook_saved_in_mid_run_gets_the_end_after_a_reload(start, model, app, kernel, is_away):
    gate = half_of_forty(model)
    tab = start("rlm('Count them')\nopen('ended', 'w').close()", app=app, kernel=kernel)
    (ended := tab.lab.folder / "ended").unlink(missing_ok=True)
    expect(tab.widget).to_contain_text("20 of 40 prompts answered")
    until(lambda: WIDGET not in saved(tab))
    assert "Unfinished" in (text := tab.path.read_text()) and "Running" not in text
    if is_away:
        tab.page.goto("about:blank")
        gate.set()
        until(ended.exists)
        tab.visit()
    else:
        tab.page.reload()
        expect(tab.button("Stop")).to_be_visible()
        gate.set()
    expect(answer(tab)).to_have_text("40")
    until(lambda: saved(tab)["text/plain"].startswith("Answered: Count them\n40"))
    assert not any(word in tab.path.read_text() for word in ("Running", "Unfinished", WIDGET))
    expect(tab.widget).to_have_count(1)


def test_a_run_goes_on_after_a_reload_with_no_save_and_by_the_line_shown_after_a_restart(start, model):
    gate = half_of_forty(model)
    tab = start("rlm('Count them')")
    expect(tab.widget).to_contain_text("20 of 40 prompts answered")
    tab.page.reload()
    tab.page.wait_for_function(f"window.jupyterapp && {browser.KERNEL}?.connectionStatus === 'connected'")
    expect(tab.page.locator(".rlm")).to_have_count(0)
    tab.command("notebook:interrupt-kernel")
    # A kernel drops the requests that are waiting when a cell fails.
    reply = f"{browser.KERNEL}.requestExecute({{ code: '' }}).done.then(reply => reply.content.status)"
    until(lambda: tab.page.evaluate(reply) == "ok")
    tab.run_cell(1, "rlm.last.resume()")
    expect(tab.button("Stop")).to_be_visible()
    until(lambda: model.in_flight == 20)
    expect(tab.widget.locator(".rlm-grid .rlm-running")).to_have_count(20)
    tab.page.evaluate(f"{browser.KERNEL}.restart()")
    expect(status(tab)).to_have_text("Cut off")
    expect(tab.widget.locator(".rlm-grid .rlm-unfinished")).to_have_count(20)
    expect(tab.widget.locator(".rlm-legend").first).to_contain_text("20 unfinished")
    line, sent = tab.widget.locator(".rlm-gone code").inner_text(), len(model.subs)
    gate.set()
    tab.run_cell(1, f"_ = rlm.configure(**{model.settings})\n{line}")
    expect(tab.page.locator(".jp-OutputArea")).to_contain_text(["returned>"])
    expect(answer(tab)).to_have_text(["40"])
    assert len(model.subs) == sent + 20


def test_a_busy_kernel_leaves_no_text_under_another_mark_and_no_rows_under_another_filter(start, model):
    gate = Gate()
    model.sub = lambda seen: gate.then("late") if seen.prompt == "wait" else topics
    made = "_ = llm_batch(['refund the plan', 'hello'])\n_ = llm_map('Topic?', tickets, returns=Topic)"
    tab = start(TICKETS, made, "", kernel="python3")
    expect(tab.widget).to_have_count(2)
    grid, chosen = tab.widget.first.get_by_role("listbox"), tab.widget.first.locator(".rlm-chosen")
    rows = tab.widget.last.locator(".rlm-rows")
    grid.press("Home")
    expect(chosen).to_contain_text("refund the plan")
    expect(rows).to_be_visible()
    tab.run_cell(3, "llm('wait')")
    until(lambda: model.subs[-1].prompt == "wait")
    grid.press("End")
    expect(chosen).to_have_text("This opens as soon as the kernel is free.")
    tab.widget.last.get_by_label("Search 200").fill('96: refund the "Pro" plan')
    expect(rows).to_have_css("opacity", "0.35")
    gate.set()
    expect(chosen).to_contain_text("hello")
    expect(rows.locator("[data-row] > th")).to_have_text(["96", "196"])
    expect(rows).to_have_css("opacity", "1")


def test_right_to_left_text_runs_its_own_way_and_a_child_keeps_its_slot_in_front(start, model):
    model.script(repl("RETURN(rlm_batch(['מה המצב?'])[0])"))
    model.sub = lambda seen: "הכול טוב!"
    tab = start("_ = rlm('כמה לקוחות?', max_depth=1)")
    tab.wait_until_done()
    tab.widget.locator(".rlm-iteration > summary").first.press("Enter")
    ends = """(element) => {
        const texts = document.createNodeIterator(element, NodeFilter.SHOW_TEXT), range = new Range();
        const first = texts.nextNode();
        let last = first;
        for (let next; (next = texts.nextNode()); ) last = next;
        const x = (node, at) => (range.setStart(node, at), range.setEnd(node, at + 1), range.getBoundingClientRect().x);
        return x(first, 0) < x(last, last.length - 1) ? "ltr" : "rtl";
    }"""
    parts = (".rlm-query", ".rlm-short", ".rlm-row .rlm-name bdi:last-child", ".rlm-row .rlm-name")
    assert [tab.widget.locator(each).first.evaluate(ends) for each in parts] == ["rtl", "rtl", "rtl", "ltr"]


def test_a_correction_is_saved_and_undone_after_a_reload(start, model):
    model.script(COUNT)
    model.sub = topics
    tab = start(TICKETS, "_ = rlm('Refunds?', tickets)")
    tab.wait_until_done()
    tab.save()
    tab.page.reload()
    tab.widget.locator(".rlm-iteration > summary").click()
    label, said = tab.widget.get_by_label("answer of 1", exact=True), tab.widget.locator(".rlm-said")
    label.select_option(label="refund")
    expect(said).to_contain_text("Stored “refund”")
    until(lambda: "1 corrected" in saved(tab, 2)["text/plain"])
    label.press("ArrowDown"), label.press("Enter")
    expect(said).to_have_text("Correction undone: “other” is the model's own answer of 1.")
    expect(tab.widget.locator(".rlm-news, .rlm-yours")).to_have_count(0)
    until(lambda: "correct" not in saved(tab, 2)["text/plain"])
    expect(label).to_be_focused()
