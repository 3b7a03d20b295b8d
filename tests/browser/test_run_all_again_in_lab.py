"""Correct, review, Restart and Run All, in real JupyterLab with default settings. Replies are scripted."""

# ruff: noqa: F401, F811  (fixtures are imported)

import pytest

import browser

if browser.MISSING:
    pytest.skip(f"needs {', '.join(browser.MISSING)}", allow_module_level=True)

from playwright.sync_api import expect
from test_nothing_is_lost_in_lab import pictures
from test_review_in_lab import FEW, MAP, TICKETS, lab, model, press, start
from test_widget_in_lab import answer

from loopback import repl

pytestmark = pytest.mark.xdist_group("browser")


def restart_and_run_all(tab):
    tab.command("notebook:clear-all-cell-outputs")
    expect(tab.page.locator(".rlm")).to_have_count(0)
    tab.command("notebook:restart-run-all")
    tab.page.locator(".jp-Dialog .jp-mod-accept").click()
    tab.wait_until_done()
    assert tab.save().cells[0].execution_count == 1


def correct(tab, row, label):
    tab.page.get_by_label(f"answer of {row}", exact=True).select_option(label=label)
    expect(tab.page.locator(".rlm-said")).to_contain_text(f"Stored “{label}”")


def test_a_map_is_not_sent_again_and_keeps_its_corrections_and_verdicts(start, model):
    summary = "print(labels[3], labels.count('refund'), labels.count('other'), audit.checked)"
    tab = start(MAP.format(TICKETS, FEW), "audit = labels.audit(8)", summary)
    tab.wait_until_done()
    correct(tab, 3, "refund")
    tab.page.locator("rlm-run .rlm-record").click()
    for number, key in enumerate("23232", 2):
        press(tab, key, f"Record {number} of 8")
    paid = len(model.requests)

    restart_and_run_all(tab)
    assert tab.save().cells[3].outputs[0].text == "refund 1 2 5\n"
    assert len(model.requests) == paid
    expect(tab.page.locator(".rlm-card")).to_contain_text("Record 6 of 8")
    expect(tab.widget.first).to_contain_text("3 corrected, 400 from the cache")
    expect(tab.page.locator(".rlm-calm")).to_contain_text("cache=False")
    tab.page.locator("[data-row='3'] th button").click()
    expect(tab.page.locator(".rlm-opened")).to_contain_text("Nothing was sent")
    pictures(tab, "map-again")


def test_a_run_is_not_sent_again_and_its_answer_has_the_corrections_and_verdicts(start, model):
    code = MAP.format("context", FEW)
    model.script(repl(code + "print(labels[0])"), repl("RETURN(labels.count('bug'))"))
    tab = start(f"run = rlm.run('How many bugs?', {TICKETS})")
    tab.wait_until_done()
    expect(answer(tab)).to_have_text("400")
    tab.widget.locator(".rlm-iteration > summary").first.click()
    correct(tab, 9, "refund")
    tab.button("Review some").click()
    expect(tab.widget).to_contain_text("Record 1 of 100")
    for number, key in enumerate("232", 2):
        press(tab, key, f"Record {number} of 100")
    paid = len(model.requests)

    restart_and_run_all(tab)
    expect(answer(tab)).to_have_text("398")
    assert len(model.requests) == paid
    expect(tab.widget).to_contain_text("It rests on 400 model labels, 3 checked by kim.")
    expect(tab.page.locator(".rlm-calm")).to_contain_text("cache=False")
    expect(tab.page.locator(".rlm-remark")).to_have_count(0)
    tab.widget.locator(".rlm-iteration > summary").first.click()
    pictures(tab, "run-again")
