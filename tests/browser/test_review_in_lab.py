"""A review as a user meets it: real JupyterLab, a real kernel, Chromium. Replies are scripted."""

import pytest

import browser
from helpers import by_record, until
from loopback import Server, repl

if browser.MISSING:
    pytest.skip(f"needs {', '.join(browser.MISSING)}", allow_module_level=True)

from playwright.sync_api import expect

pytestmark = pytest.mark.xdist_group("browser")

GLANCE = 350  # Milliseconds for which a record must have been on screen.
TICKETS = "[f'Ticket {n}' for n in range(400)]"
MAP = "import typing\nlabels = llm_map('Topic?', {}, returns=typing.Literal[{}])\n"
FEW = "'refund', 'bug', 'other'"
PRESS_AGAIN_AT_THE_NEXT_RECORD = """card => new MutationObserver((_, observer) => {
    observer.disconnect();
    card.dispatchEvent(new KeyboardEvent("keydown", {key: "2", bubbles: true}));
}).observe(card, {attributeFilter: ["data-turn"]})"""


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with browser.lab(tmp_path_factory.mktemp("lab")) as started:
        yield started


@pytest.fixture
def model():
    started = Server()
    started.sub = by_record(lambda text: "bug")
    yield started
    started.close()


@pytest.fixture
def start(lab, model):
    errors = []

    def start(*cells):
        tab = lab.open(f"_ = rlm.configure(**{model.settings})", *cells)
        tab.page.on("pageerror", lambda error: "blob:" in error.stack and errors.append(error))
        tab.run()
        return tab

    yield start
    lab.reset()
    assert not errors


def press(tab, keys, then, within=None):
    tab.page.wait_for_timeout(GLANCE)
    for key in keys:
        tab.page.keyboard.press(key)
    expect((within or tab.page).locator(".rlm-card")).to_contain_text(then)


def test_keys_judge_each_record_once_and_never_reach_the_notebook(start):
    tab = start(MAP.format(TICKETS, FEW), "labels.audit(8)")
    tab.page.locator("rlm-run .rlm-record").click()
    tab.page.wait_for_timeout(GLANCE)
    tab.page.locator(".rlm-card").evaluate(PRESS_AGAIN_AT_THE_NEXT_RECORD)
    press(tab, "2", "Record 2 of 8")
    press(tab, "s", "Record 3 of 8")
    press(tab, "b", "Record 2 of 8")
    for number in range(3, 9):
        press(tab, "2ddam", f"Record {number} of 8")
    expect(tab.page.locator(".rlm-estimates")).to_be_visible()
    press(tab, "1", "Review finished")
    until(lambda: "8 records checked by kim" in str(tab.save().cells[2].outputs))
    cells = tab.save().cells
    assert [cell.cell_type for cell in cells] == ["code"] * 3
    assert [set(output.data) for output in cells[2].outputs] == [{"text/plain", "text/html"}]


def test_many_labels_are_searched(start):
    many = "('bug', *(f'card_{n}' for n in range(76, 0, -1)))"
    tab = start(MAP.format(TICKETS, many), "audit = labels.audit(2)")
    tab.page.locator("rlm-run .rlm-record").click()
    press(tab, [*"card 7", "Enter", "Enter"], "Record 2 of 2")
    press(tab, [*"rd 7", "ArrowDown", "Enter"], "Review finished")
    verdicts = tab.page.locator("[data-key=wrong] tbody td:last-child")
    expect(verdicts).to_have_count(2)
    assert set(verdicts.all_inner_texts()) == {"card_7", "card_75"}


def test_a_run_asks_for_consent_and_offers_a_review_under_its_answer(start, model):
    model.script(repl(MAP.format("context", FEW) + "RETURN(labels.count('bug'))"))
    tab = start(f"run = rlm.run('How many bugs?', {TICKETS}, confirm_cost=1e-9)")
    tab.button("Go on").click()
    tab.button("Review some").click()
    expect(tab.widget).to_contain_text("Record 1 of 100")
    for number in (2, 3, 4):
        press(tab, "2", f"Record {number} of 100")
    tab.button("Close").click()
    expect(tab.widget).to_contain_text("It rests on 400 model labels, 3 checked by kim.")
