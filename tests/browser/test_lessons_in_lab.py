"""A learner's first minutes, and a shared trace, in real JupyterLab and Chromium. Replies are scripted."""

import shutil

import nbformat
import pytest

import browser
from helpers import BIN, ROOT, until
from loopback import repl
from rlm_kernel import rlm

if browser.MISSING:
    pytest.skip(f"needs {', '.join(browser.MISSING)}", allow_module_level=True)

from playwright.sync_api import expect
from test_review_in_lab import GLANCE

pytestmark = pytest.mark.xdist_group("browser")

CELLS = "[...jupyterapp.shell.currentWidget.model.cells].filter(cell => cell.type === 'code')"


def run_all(tab):
    """Clear the saved outputs, run every cell, and give the code cells as JupyterLab then saves them."""
    tab.page.wait_for_function(f"window.jupyterapp && {browser.KERNEL}?.status === 'idle'")
    tab.page.evaluate("jupyterapp.commands.execute('notebook:clear-all-cell-outputs')")
    assert tab.page.evaluate(f"{CELLS}.every(cell => !cell.executionCount && !cell.outputs.length)")
    return execute(tab, "notebook:run-all-cells")


def execute(tab, command):
    tab.page.evaluate("name => jupyterapp.commands.execute(name)", command)
    return [cell for cell in tab.save().cells if cell.cell_type == "code"]


def shown(cell):
    return "".join(
        output.get("text") or output.get("data", {}).get("text/plain", "") for output in cell.outputs
    )


def test_the_lab_command_opens_the_quickstart_and_run_all_finishes(tmp_path):
    with browser.lab(tmp_path, (BIN / "rlm-kernel", "lab")) as lab:
        tab = browser.Tab(lab, tmp_path / "rlm-lessons" / "01-quickstart.ipynb", "lab")
        # This is the page that Jupyter hands to the user's browser.
        opener = until(lambda: next(tmp_path.rglob("jpserver-file-to-run-*.html"), None))
        until(opener.read_text)
        tab.page.goto(opener.as_uri())
        expect(tab.page.get_by_role("heading", name="1. Quickstart")).to_be_visible()

        cells = run_all(tab)
        assert tab.page.evaluate(f"{browser.KERNEL}.name") == "rlm"
        assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
        assert "error" not in {output.output_type for cell in cells for output in cell.outputs}
        run = min(map(rlm.load, (tmp_path / "rlm-lessons" / ".rlm").glob("2*")), key=lambda run: run.started)
        assert f"{run.value} of 60 tickets" in "".join(map(shown, cells))
        assert "Scripted stand-in" in shown(cells[-1])

        tab = browser.Tab(lab, tmp_path / "rlm-lessons" / "08-can-you-trust-the-count.ipynb", "lab")
        tab.visit()
        assert "Labelled 25. Estimate" in shown(run_all(tab)[-1])
        expect(tab.page.locator(".rlm-estimates")).to_be_visible()


@pytest.mark.full_size
def test_lesson_nine_runs_and_then_takes_the_learner_s_own_review(tmp_path):
    shutil.copytree(ROOT / "notebooks", tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*"))
    path = next(tmp_path.glob("09-*.ipynb"))
    notebook = nbformat.read(path, 4)
    notebook.cells.append(nbformat.v4.new_code_cell("second.audit(30)"))
    nbformat.write(notebook, path)
    with browser.lab(tmp_path) as lab:
        tab = browser.Tab(lab, path, "lab")
        tab.visit()
        assert "At least 2 wordings" in shown(run_all(tab)[-2])
        tab.page.evaluate("jupyterapp.shell.currentWidget.content.scrollToItem(1000)")
        card = tab.page.locator(".rlm-card")
        expect(card).to_contain_text("Record 1 of 30")
        card.locator(".rlm-record").click()
        tab.page.wait_for_timeout(GLANCE)
        tab.page.keyboard.press("1")
        expect(card).to_contain_text("Record 2 of 30")
    assert [folder.name for folder in (tmp_path / "rlm-labels").iterdir() if folder.is_dir()] == ["lesson-9"]


def test_a_renamed_trace_reaches_its_answer_past_a_failed_cell_and_when_a_cell_runs_twice(server, tmp_path):
    server.script(
        repl("context['missing']"),
        repl("draws = [llm('Pick a number.', returns=int) for _ in context]\nprint(draws)"),
        repl("RETURN(sum(draws))"),
    )
    # The same prompt gets another reply each time, so a cell that lost its place in the record would show it.
    server.sub = lambda seen: str(10 ** len(server.subs))
    run = rlm.run("Add up a number for each item.", ["a", "b"])
    assert run.value == 110
    path = run.save(tmp_path / "saved.ipynb").rename(tmp_path / "renamed.ipynb")
    paid = len(server.requests)

    with browser.lab(tmp_path) as lab:
        tab = browser.Tab(lab, path, "lab")
        tab.visit()
        *_, failed, drawn, answer = run_all(tab)
        assert "TypeError" in shown(failed)
        assert (shown(drawn), shown(answer)) == ("[10, 100]\n", "110")

        position = [cell.id for cell in tab.save().cells].index(drawn.id)
        tab.page.evaluate("at => { jupyterapp.shell.currentWidget.content.activeCellIndex = at }", position)
        *_, drawn_again, answer_again = execute(tab, "notebook:run-all-below")
        assert answer_again.execution_count > drawn_again.execution_count > answer.execution_count
        assert (shown(drawn_again), shown(answer_again)) == ("[10, 100]\n", "110")
    assert len(server.requests) == paid
