"""Consent as a user gives it in JupyterLab, with a real kernel and Chromium. Replies are scripted."""

import pytest

import browser
from loopback import Server, repl

if browser.MISSING:
    pytest.skip(f"needs {', '.join(browser.MISSING)}", allow_module_level=True)

from playwright.sync_api import expect

pytestmark = pytest.mark.xdist_group("browser")

DOUBLE = "text = open('sales.csv').read()\nopen('sales.csv', 'w').write(2 * text)"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with browser.lab(tmp_path_factory.mktemp("lab")) as started:
        yield started


@pytest.fixture
def start(lab):
    """Runs these cells in a new notebook, with a model that writes these blocks and then answers."""
    model = Server()

    def start(blocks, *cells):
        (lab.folder / "sales.csv").write_text("1")
        model.plays({"Go": [*map(repl, blocks), repl("RETURN(7)")]})
        tab = lab.open(f"%load_ext rlm_kernel\n_ = rlm.configure(**{model.settings})", *cells)
        tab.run()
        return tab

    yield start
    lab.reset()
    model.close()


def answer(tab, question, choice):
    panel = tab.widget.locator(".rlm-consent", has_text=question)
    panel.get_by_role("button", name=choice, exact=True).click()
    expect(panel).to_have_count(0)


def test_each_answer_holds_for_as_long_as_it_says(start, lab):
    markup = "!echo '<img src=x>' >> ran"
    blocks = ["import os; os.remove('sales.csv')", DOUBLE, "!echo a >> ran", markup, "!echo b >> ran"]
    tab = start(blocks, "rlm('Go.')", "rlm('Go.')", "rlm('Go.')")
    answer(tab, "delete sales.csv", "No")
    answer(tab, "change sales.csv", "Once")
    answer(tab, "run echo a", "Once")
    answer(tab, "run echo '<img src=x>'", "For this run")
    answer(tab, "delete sales.csv", "No")
    assert (lab.folder / "sales.csv").read_text() == "11"
    answer(tab, "change sales.csv", "No")
    answer(tab, "run echo a", "Until the kernel restarts")
    answer(tab, "delete sales.csv", "No")
    answer(tab, "change sales.csv", "No")
    tab.wait_until_done()
    assert (lab.folder / "ran").read_text() == "a\n<img src=x>\nb\n" * 3
    assert (lab.folder / "sales.csv").read_text() == "11"


def test_a_replay_asks_anew_and_stop_ends_a_run_that_waits(start, lab):
    tab = start([DOUBLE], "run = rlm.run('Go.')", "again = run.replay()", "rlm('Go.')")
    answer(tab, "wants to change sales.csv", "For this run")
    answer(tab, "put sales.csv back", "Once")
    expect(tab.widget.locator(".rlm-consent")).to_contain_text("wants to change sales.csv")
    tab.button("Stop").click()
    expect(tab.page.locator(".rlm").last).to_contain_text("Stopped")
    assert (lab.folder / "sales.csv").read_text() == "11"


def test_stop_before_a_replay_has_put_a_file_back_leaves_it(start, lab):
    tab = start(
        [DOUBLE], "run = rlm.run('Go.', allow='overwrite', quiet=True)", "again = run.replay(quiet=False)"
    )
    expect(tab.widget.locator(".rlm-consent")).to_contain_text("put sales.csv back")
    tab.button("Stop").click()
    expect(tab.page.locator(".jp-OutputArea").last).to_contain_text("Nothing ran")
    assert (lab.folder / "sales.csv").read_text() == "11"
