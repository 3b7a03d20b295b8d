"""Traces as a user reaches them, in JupyterLab and Notebook 7 with none of our flags. Replies are scripted.

Set TESTS_SCREENSHOTS to a folder to get pictures.
"""

import os
from pathlib import Path

import nbformat
import pytest

import browser
from loopback import repl
from rlm_kernel import Scripted, rlm
from rlm_kernel.evals import Task, evaluate

if browser.MISSING:
    pytest.skip(f"needs {', '.join(browser.MISSING)}", allow_module_level=True)

from playwright.sync_api import expect

pytestmark = pytest.mark.xdist_group("browser")
both_apps = pytest.mark.parametrize("app", ["lab", "notebook"])


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with browser.lab(tmp_path_factory.mktemp("root")) as lab:
        yield lab


@pytest.fixture
def lab(served):
    yield served
    served.reset()


def in_subfolder(lab, tmp_path, app, *cells):
    (lab.folder / f"{tmp_path.name} é").mkdir()
    return lab.open(*cells, app=app, name=f"{tmp_path.name} é/work")


def picture(page, name):
    if folder := os.environ.get("TESTS_SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{name}.png"))


def opened(tab, act, title):
    """The page on which a trace opens: Notebook 7 takes a new one."""
    page = tab.page
    if tab.app == "lab":
        act()
    else:
        with tab.lab.context.expect_page() as new:
            act()
        page = new.value
    expect(page.get_by_role("heading", name=title)).to_be_visible()
    return page


def close(tab, page):
    page.wait_for_function(f"window.jupyterapp && {browser.KERNEL}?.status === 'idle'")
    if page is tab.page:
        page.evaluate("jupyterapp.shell.currentWidget.dispose()")
    else:
        page.close()


@both_apps
def test_one_click_opens_a_run_live_and_from_the_saved_notebook(lab, server, tmp_path, app):
    server.script(repl("RETURN(llm('a'))"))
    where = ".rlm" if app == "lab" else str(tmp_path / "outside")
    tab = in_subfolder(lab, tmp_path, app, f"rlm.run('Which one?', trace_dir={where!r}, **{server.settings})")
    tab.run()
    tab.wait_until_done()
    link = tab.page.get_by_role("link", name="Open as a notebook")
    expect(link).to_be_visible()
    picture(tab.page, f"{app}-link")
    tab.save()
    page = opened(tab, lambda: link.press("Enter"), "Which one?")
    for summary in ("llm: 1 call", "echo a"):
        page.locator("summary:visible", has_text=summary).last.click()
    expect(page.get_by_text("Prompt", exact=True).last).to_be_visible()
    picture(page, f"{app}-trace")
    close(tab, page)

    lab.stop_kernels()
    tab.visit()
    opened(tab, link.click, "Which one?")


@both_apps
def test_the_browser_is_searched_and_opened_by_keyboard_and_outlives_its_kernel(lab, tmp_path, app):
    for number in range(22):
        question = f"How many tickets of week {number} ask for a refund?" + " Count each once." * (number % 3)
        block = "print('not yet')" if number == 20 else f"RETURN({{'refund': {number * 7}, 'login': 3}})"
        rlm.run(question, model=Scripted([repl(block)]), max_iterations=1, trace_dir=tmp_path)
    tab = in_subfolder(lab, tmp_path, app, f"rlm.configure(trace_dir={str(tmp_path)!r})\nrlm.runs()")
    page, rows, keys = tab.page, tab.page.locator("rlm-runs tr[data-key]"), tab.page.keyboard
    search = page.locator("rlm-runs").get_by_role("searchbox")
    tab.run()
    page.get_by_role("button", name="Older", exact=True).press("Enter")
    expect(rows).to_have_count(2)
    keys.press("Enter")
    expect(rows.first).to_contain_text("week 21")
    picture(page, f"{app}-runs")

    search.press_sequentially("WEEK 147")
    expect(rows).to_have_count(1)
    keys.press("ArrowDown")
    keys.press("Enter")
    expect(page.locator(".rlm-unfolded")).to_contain_text("RETURN({'refund': 147")
    picture(page, f"{app}-opened")
    keys.press("Tab")
    close(tab, opened(tab, lambda: keys.press("Enter"), "week 21"))
    assert "widget-view" not in str(tab.save())

    tab.visit()
    search.fill("week 20")
    expect(rows).to_have_count(1)
    rows.get_by_role("button", name="week 20").click()
    close(tab, opened(tab, page.get_by_role("link", name="Open as a notebook").click, "week 20"))
    search.fill("week 2")
    expect(rows).to_have_count(9)
    rows.get_by_role("button", name="week 20").click()
    expect(page.locator(".rlm-unfolded")).to_contain_text("not yet")
    tab.command("apputils:change-theme", theme="JupyterLab Dark")
    page.set_viewport_size({"width": 700, "height": 900})
    expect(page.locator("body")).to_have_attribute("data-jp-theme-light", "false")
    expect(page.locator("#jupyterlab-splash")).to_have_count(0)
    picture(page, f"{app}-dark-700")
    assert page.locator("rlm-runs .rlm-runs").evaluate("each => each.scrollWidth <= each.clientWidth")
    assert rows.first.locator(".rlm-opener").bounding_box()["width"] > 120
    tab.command("apputils:change-theme", theme="JupyterLab Light")

    page.evaluate(f"{browser.KERNEL}.restart()")
    expect(page.locator("rlm-runs")).to_contain_text("The newest 20 of 22 runs")
    expect(search).to_have_count(0)
    picture(page, f"{app}-restarted")


@both_apps
def test_a_reports_link_opens_its_trace(lab, tmp_path, app):
    tasks = [Task(f"t{number}", f"How many in {number}?", "x", 1) for number in range(4)]
    results = evaluate(tasks, strategies="direct", model=Scripted(lambda _: "0"))
    code = f"from rlm_kernel.evals import analyze\nreport = analyze({str(results.path)!r})\n"
    tab = in_subfolder(
        lab, tmp_path, app, code + "display(report.tables['score'], report.tables['failures'])"
    )
    tab.run()
    link = tab.page.locator("tr", has_text="t2").get_by_role("link")
    expect(link).to_be_visible()
    picture(tab.page, f"{app}-report")
    opened(tab, link.click, "How many in 2?")


def test_an_edited_cell_goes_live_as_its_error_says(lab, server, tmp_path):
    server.script(repl("RETURN(llm('a'))"))
    tab = browser.Tab(lab, rlm.run("Go.").save(lab.folder / "shared.ipynb"), "lab")
    cells = nbformat.read(tab.path, 4).cells
    block = next(at for at, cell in enumerate(cells) if cell.source.startswith("RETURN"))
    tab.visit()
    tab.page.wait_for_function(f"window.jupyterapp && {browser.KERNEL}?.status === 'idle'")
    tab.run()
    tab.page.wait_for_function(f"jupyterapp.shell.currentWidget.model.cells.get({block}).executionCount > 1")
    tab.run_cell(block, "RETURN(llm('b'))")
    expect(tab.page.locator(".jp-Notebook")).to_contain_text("set live=True in the first code cell")
    picture(tab.page, "not-recorded")
    connect = f"\nrlm_kernel.rlm.configure(**{server.settings})"
    tab.run_cell(1, cells[1].source.replace("live = False", "live = True") + connect)
    tab.run_cell(block, "RETURN(llm('b'))")
    expect(tab.page.locator(".jp-Notebook")).to_contain_text("'echo b'")


def test_the_launcher_shows_the_logo(lab):
    page = lab.context.new_page()
    page.goto(f"{lab.url}lab/workspaces/launcher?token={lab.token}")
    logo = page.locator(".jp-LauncherCard", has_text="RLM").first.locator("img")
    expect(logo).to_have_js_property("complete", True)
    assert logo.evaluate("image => image.naturalWidth") > 0
    expect(page.locator("#jupyterlab-splash")).to_have_count(0)
    picture(page, "launcher")
