"""What the user types or corrects is not lost to the page's own changes, in real JupyterLab. Replies are scripted."""

# ruff: noqa: F401, F811  (fixtures are imported)

import nbformat
import pytest

import browser

if browser.MISSING:
    pytest.skip(f"needs {', '.join(browser.MISSING)}", allow_module_level=True)

from playwright.sync_api import expect
from test_traces_in_lab import opened, picture
from test_widget_in_lab import Gate, answer, lab, model, start

from helpers import by_record, until
from loopback import Status, repl
from rlm_kernel import rlm

pytestmark = pytest.mark.xdist_group("browser")
LABELS = "import typing\nlabels = llm_map('Topic?', context, returns=typing.Literal[{}])\nRETURN(len(labels))"


def note(tab):
    return tab.widget.get_by_label("A note for the model")


def pictures(tab, name):
    for theme in ("Dark", "Light"):
        tab.command("apputils:change-theme", theme=f"JupyterLab {theme}")
        expect(tab.page.locator("body")).to_have_attribute("data-jp-theme-name", f"JupyterLab {theme}")
        expect(tab.page.locator("#jupyterlab-splash")).to_have_count(0)
        picture(tab.page, f"{name}-{theme.lower()}")


def test_a_typed_note_goes_with_the_step_and_the_last_output_stays_in_sight(start, model):
    model.script(repl("print('seen', 6 * 7)"), repl("x = 1"), repl("RETURN(x)"))
    tab = start("rlm('Go.', step=True)")
    editor = tab.widget.get_by_label("The block to run")
    tab.button("Run").click()
    expect(editor).to_have_value("x = 1")
    note(tab).fill("Mind the gap.")
    tab.button("Run").click()
    expect(editor).to_have_value("RETURN(x)")
    assert "Mind the gap." in model.requests[-1].prompt
    expect(tab.widget.get_by_text("seen 42", exact=True).first).to_be_visible()
    pictures(tab, "step")
    note(tab).fill("And the step.")
    tab.button("Stop").click()
    expect(tab.page.locator(".jp-Notebook")).to_contain_text("“And the step.” was not delivered")
    model.script(repl("RETURN(2)"))
    tab.wait_until_done()  # A cell that is sent before the stopped one has ended is aborted with it.
    tab.run_cell(0, "%%rlm --continue\nGo on.")
    until(lambda: "And the step." in str(model.requests[-1].body))


def test_a_note_that_the_answer_overtakes_is_shown_as_not_sent(start, model):
    model.script(repl("parts = rlm_batch([('Sum up', 'North'), ('Sum up', 'South')])\nRETURN(len(parts))"))
    gate = Gate()
    model.sub = lambda seen: Status(400, "No.") if "South" in seen.prompt else gate.then("ok")
    tab = start("rlm('Go.', max_depth=1)")
    note(tab).fill("Half a <b>thought")
    gate.set()
    tab.wait_until_done()
    expect(tab.page.locator("rlm-run .rlm[data-live]")).to_contain_text("not sent: Half a <b>thought")
    expect(tab.widget).to_contain_text("1 of 2 child runs failed")
    pictures(tab, "unsent")


def test_letters_typed_before_the_next_record_comes_are_kept(start, model):
    model.sub = by_record(lambda text: "bug")
    model.script(repl(LABELS.format("('bug', *(f'card_{n}' for n in range(20)))")))
    tab = start("rlm('Go.', ['a', 'b', 'c'])")
    tab.button("Review some").click()
    search = tab.page.locator(".rlm-card input")
    search.fill("bug")
    tab.page.wait_for_timeout(350)  # An earlier press would be taken as meant for the record before.
    search.evaluate("""field => {
        field.dispatchEvent(new KeyboardEvent("keydown", {key: "Enter", bubbles: true}));
        field.value += "car";
    }""")
    expect(tab.widget).to_contain_text("Record 2 of 3")
    expect(search).to_have_value("car")


@pytest.mark.parametrize("trace_dir", [".rlm", "traces"])
def test_a_correction_leaves_the_open_trace_alone_and_the_link_leads_to_it(start, model, trace_dir):
    model.sub = by_record(lambda text: "bug")
    model.script(repl(LABELS.format("'bug', 'other'")))
    tab = start(f"run = rlm.run('Which topics?', ['a', 'b'], trace_dir={trace_dir!r})", "pass")
    page, link = tab.page, tab.page.locator("a[data-notebook]").first
    tab.wait_until_done()
    first = link.get_attribute("href").partition("?")[0]
    opened(tab, link.click, "Which topics?")
    page.wait_for_function(f"{browser.KERNEL}?.status === 'idle'")
    trace = page.evaluate_handle("jupyterapp.shell.currentWidget")
    path = tab.lab.folder / trace.evaluate("trace => trace.context.path")
    page.get_by_role("tab", name=tab.path.name).click()
    tab.run_cell(2, "run.batches[0].correct({0: 'other'})")
    until(lambda: "-2.ipynb" in link.get_attribute("href"))
    assert "-2.ipynb" not in first

    trace.evaluate("trace => void trace.context.save().then(() => (window.saved = true))")
    page.wait_for_function("window.saved || document.querySelector('.jp-Dialog')")
    expect(page.locator(".jp-Dialog")).to_have_count(0)
    assert rlm.load(path).batches[0] == ["other", "bug"]
    assert "1 corrected" in str(nbformat.read(path.with_stem(f"{path.stem}-2"), 4).cells)


def test_notebook_7_gives_a_tall_run_its_whole_height(start, model):
    model.script(
        *(repl(f"print('line\\n' * 30, {number})") for number in range(9)), repl("print('a\\n' * 30)")
    )
    tab = start("run = rlm.run('Go.', max_iterations=10)", app="notebook")
    tab.wait_until_done()
    tab.command("notebook:enable-output-scrolling")
    area = tab.page.locator(".jp-mod-outputsScrolled .jp-Cell-outputArea:has(.rlm)")
    expect(area).to_be_visible()
    picture(tab.page, "notebook-7")
    assert area.evaluate("area => area.clientHeight > 500 && area.scrollHeight <= area.clientHeight + 1")
