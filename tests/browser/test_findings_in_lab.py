"""Reviews of lists and numbers, charts of figures, and a run's corrected figures, in real JupyterLab.

Replies are scripted, and a lookup presses the coder's keys.
"""

import pytest

import browser

if browser.MISSING:
    pytest.skip(f"needs {', '.join(browser.MISSING)}", allow_module_level=True)

from playwright.sync_api import expect
from test_refining_in_lab import saved, show
from test_review_in_lab import GLANCE, press

from helpers import by_record, until
from loopback import repl

pytestmark = pytest.mark.xdist_group("browser")

DATA = """import pandas as pd
from typing import Literal
rows = pd.DataFrame({'date': pd.date_range('2024-01-01', periods=600), 'seats': [n % 37 for n in range(600)]})
rows['plan'] = ['free', 'pro', 'team'] * 200
truth = ['fraud' if n % 200 == 0 else 'refund' if n % 6 == 1 or n % 11 == 0 else 'delivery' for n in range(600)]
texts = [f'Order {n} is about {kind}.' for n, kind in enumerate(truth)]
said = ['delivery' if n % 13 == 1 else kind for n, kind in enumerate(truth)]
kinds = Batch.from_labels(texts, said, returns=Literal['delivery', 'refund', 'fraud'])
kinds.audit(200, judge=dict(zip(texts, truth)).get)
few = Batch.from_labels(texts[:2], [['late']] * 2, returns=list[Literal['late', 'broken', 'rude']])
many = Batch.from_labels(texts[:2], [[]] * 2, returns=list[Literal[tuple(f'card_{n}' for n in range(80))]])
days = Batch.from_labels(texts[:2], [3, 3], returns=int)
match = llm_match('The same?', texts[:2], texts[:10], model=Scripted(lambda _: '103 1\\n110 1'), quiet=True)"""
COUNT = """true = llm_map('Is it about a refund?', context, returns=bool).counts().iloc[0]
RETURN(round(true.fillna(true.labelled).estimate))"""
CELLS = {
    "few": "few.audit(2)",
    "many": "many.audit(2)",
    "days": "days.audit(2)",
    "match": "match.audit(2)",
    "charts": "display(kinds.counts(), kinds.mean(rows.plan, label='refund'), kinds.regress(rows, label='refund'))",
    "run": "run = rlm.run('How many are about a refund?', texts)",
}


def output_of(tab, name):
    at = [*CELLS].index(name) + 1
    tab.page.evaluate("at => jupyterapp.shell.currentWidget.content.scrollToItem(at)", at)
    return tab.page.locator(f".jp-Cell[data-windowed-list-index='{at}'] .jp-OutputArea")


def review(tab, name):
    output = output_of(tab, name)
    output.locator(".rlm-record").click()
    return output


def verdicts(output):
    return output.locator("[data-key=wrong] tbody td:last-child")


def ticked(output):
    return output.locator("[data-review=tick][aria-pressed=true]")


def test_review_lists_and_numbers_chart_the_figures_and_correct_a_runs_answer(server, tmp_path):
    server.sub = by_record(lambda _: False)
    server.script(repl(COUNT))
    with browser.lab(tmp_path) as lab:
        tab = lab.open(f"_ = rlm.configure(**{server.settings})\n{DATA}", *CELLS.values())
        errors = []
        tab.page.on("pageerror", lambda error: "blob:" in error.stack and errors.append(error))
        tab.run()
        tab.wait_until_done()

        few = review(tab, "few")
        press(tab, "121", "Record 1 of 2", few)
        few.get_by_role("button", name="rude").click()
        expect(ticked(few)).to_have_text(["2 broken", "3 rude"])
        show(tab, few, "list")
        press(tab, ["Enter"], "Record 2 of 2", few)
        expect(ticked(few)).to_have_count(0)
        press(tab, "b", "Record 1 of 2", few)
        expect(ticked(few)).to_have_text(["2 broken", "3 rude"])
        press(tab, ["Enter"], "Record 2 of 2", few)
        press(tab, ["Enter"], "Review finished", few)
        expect(verdicts(few)).to_have_text(["(none)", "broken, rude"])

        many = review(tab, "many")
        press(tab, [*"card 2", "Enter", *"29", "Enter"], "Record 1 of 2", many)
        expect(ticked(many)).to_have_text(["card_2", "card_29"])
        many.get_by_role("button", name="card_79").click()
        expect(many.get_by_role("button", name="card_79")).to_be_in_viewport()
        expect(many.locator("output")).to_have_text("card_2, card_29, card_79")
        show(tab, many, "search")
        press(tab, [*"zz", "Enter"], "Record 1 of 2", many)
        press(tab, ["Backspace", "Backspace", "Enter"], "Record 2 of 2", many)
        press(tab, ["Enter"], "Review finished", many)
        expect(verdicts(many)).to_have_text(["card_2, card_29, card_79"])

        days = review(tab, "days")
        press(tab, [*"soon", "Enter"], "That does not fit: 'soon' is not", days)
        show(tab, days, "number")
        press(tab, [*"12", "Enter"], "Record 2 of 2", days)
        expect(days.get_by_role("alert")).to_have_count(0)
        press(tab, [*"3", "Enter"], "Review finished", days)
        expect(verdicts(days)).to_have_text(["12"])

        match = review(tab, "match")
        expect(match.locator("[data-code] kbd")).to_have_text([*"1234567890n"])
        show(tab, match, "match")
        press(tab, "0", "Record 2 of 2", match)
        press(tab, "n", "Review finished", match)
        expect(verdicts(match)).to_have_count(2)

        charts = output_of(tab, "charts")
        expect(charts.locator("table")).to_have_count(3)
        expect(charts.locator(".rlm-interval")).to_have_count(3 + 3 + 5)
        show(tab, charts, "charts")

        run = output_of(tab, "run")
        tab.button("Review some").click()
        for at in range(1, 7):
            expect(run).to_contain_text(f"Record {at} of 100")
            tab.page.wait_for_timeout(GLANCE)
            run.locator("[data-review=give]").filter(has_text="true").click()
        expect(run).to_contain_text("Record 7 of 100")
        tab.button("Close").click()
        expect(run.locator(".rlm-corrected")).to_contain_text("6 records checked by kim")
        until(lambda: "Corrected figures" in saved(tab))
        tab.button("Recompute").click()
        expect(run.locator(".rlm-answer pre")).to_have_text(["0", "600"])
        show(tab, run, "corrected")
        assert not errors
