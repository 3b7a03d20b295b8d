"""What a page and its saved notebook say after a reload or a restart, in real JupyterLab. Replies are scripted."""

import pytest
from test_widget_in_lab import (  # noqa: F401
    COUNT,
    TICKETS,
    WIDGET,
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
    until(lambda: not model.in_flight)
    tab.run_cell(1, "rlm.last.resume()")
    expect(tab.button("Stop")).to_be_visible()
    until(lambda: model.in_flight == 20)
    tab.page.evaluate(f"{browser.KERNEL}.restart()")
    expect(status(tab)).to_have_text("Cut off")
    line, sent = tab.widget.locator(".rlm-gone code").inner_text(), len(model.subs)
    gate.set()
    tab.run_cell(1, f"_ = rlm.configure(**{model.settings})\n{line}")
    expect(tab.page.locator(".jp-OutputArea")).to_contain_text(["returned>"])
    expect(answer(tab)).to_have_text(["40"])
    assert len(model.subs) == sent + 20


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
