"""The whole loop of refining a question, in real JupyterLab with default settings, and a second coder in a git clone.

Replies are scripted, and a lookup presses the coders' keys.
"""

import json
import os
import re
import shutil
import subprocess
from contextlib import chdir, closing

import pytest

import browser

if missing := browser.MISSING + ["git"] * (not shutil.which("git")):
    pytest.skip(f"needs {', '.join(missing)}", allow_module_level=True)

from person import Session
from playwright.sync_api import expect
from test_nothing_is_lost_in_lab import pictures
from test_review_in_lab import press
from test_run_all_again_in_lab import restart_and_run_all

from helpers import by_record, until

pytestmark = pytest.mark.xdist_group("browser")

DEFINITIONS = {
    "refund": "Asks for money back for something that was bought.",
    "delivery": "A parcel is late, lost or damaged.",
    "login": "Cannot get into the account, or reset its password.",
}
LABELS = [*DEFINITIONS, "other"]
REWORDED = "Is about money back, even if it is late."
# A ticket's words, with its true label and those that the model gives before and after the rewording.
KINDS = {
    "Please give me my money back, as the shoes do not fit.": ("refund", "refund", "refund"),
    "The parcel has been at the depot for nine days.": ("delivery", "delivery", "delivery"),
    "My password is refused, and the link to reset it has expired.": ("login", "login", "login"),
    "Do you have this in green?": ("other", "other", "other"),
    "The refund that you promised has still not arrived.": ("refund", "delivery", "refund"),
    "I do not want a refund, I want the parcel that I paid for.": ("delivery", "delivery", "refund"),
}
TICKETS = [f"Order {1000 + at}: {[*KINDS][int(kind)]}" for at, kind in enumerate("012301240145" * 5)]
FIRST = "first = llm_map('What is the complaint?', tickets, returns=topics, name='complaint')"
SECOND = f"""sharper = Codebook({{**topics, 'refund': {REWORDED!r}}})
second = llm_map('What is the complaint?', tickets, returns=sharper, name='complaint')"""
READ = "tickets = open('tickets.txt').read().splitlines()"


def labels_of(ticket):
    return next(labels for words, labels in KINDS.items() if words in ticket)


def key_for(ticket):
    return str(LABELS.index(labels_of(ticket)[0]) + 1)


def scripted(seen):
    if "categories" in seen.prompt:
        return json.dumps([{"label": label, "definition": text} for label, text in DEFINITIONS.items()])
    return by_record(lambda ticket: labels_of(ticket)[2 if REWORDED in seen.prompt else 1], False)(seen)


def git(folder, *words):
    names = ["-c", "user.name=Coder", "-c", "user.email=coder@example.com"]
    environment = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    subprocess.run(["git", *names, *words], cwd=folder, check=True, capture_output=True, env=environment)


def commit(folder, *paths):
    git(folder, "add", *paths)
    git(folder, "commit", "-m", "Share")


def run_below(tab, code):
    """Run a new last cell, and give its output area."""
    add = "jupyterapp.shell.currentWidget.model.sharedModel.addCell({cell_type: 'code', metadata: {trusted: true}})"
    at = tab.page.evaluate(f"{add}, jupyterapp.shell.currentWidget.model.cells.length - 1")
    tab.run_cell(at, code)
    tab.wait_until_done()
    output = tab.page.locator(f".jp-Cell[data-windowed-list-index='{at}'] .jp-OutputArea")
    output.scroll_into_view_if_needed()
    return output


def judge(tab, output, then):
    """Give the record on screen its true label by key, and give that record."""
    ticket = output.locator(".rlm-record").inner_text().strip()
    output.locator(".rlm-record").click()
    press(tab, key_for(ticket), then, output)
    return ticket


def saved(tab, at=-1):
    return json.dumps(tab.save().cells[at].outputs)


def tickets_in(text):
    return {TICKETS[int(order) - 1000] for order in re.findall(r"Order (\d+):", text)}


def show(tab, output, name):
    if "TESTS_SCREENSHOTS" in os.environ:  # Changing the theme is slow.
        output.locator(".rlm").last.evaluate("shown => shown.scrollIntoView({block: 'center'})")
        pictures(tab, name)


def test_find_label_review_reword_compare_restart_and_settle_with_a_second_coder(server, tmp_path):
    server.sub = scripted
    kim, bob = tmp_path / "kim", tmp_path / "bob"
    git(tmp_path, "init", "kim")
    (kim / "tickets.txt").write_text("\n".join(TICKETS))
    with browser.lab(kim) as lab:
        tab = lab.open(f"_ = rlm.configure(**{server.settings})\n{READ}")
        errors = []
        tab.page.on("pageerror", lambda error: "blob:" in error.stack and errors.append(error))
        tab.run()

        found = run_below(
            tab,
            "topics = llm_codebook('What is the complaint?', tickets)\ntopics.save('topics.json')\ntopics",
        )
        expect(found).to_contain_text("8.3% fell into other")
        expect(found.locator(".rlm-sheet tr").filter(has_text=DEFINITIONS["delivery"])).to_contain_text(
            "50.0%"
        )
        show(tab, found, "codebook")
        commit(kim, "tickets.txt", "topics.json")
        git(tmp_path, "clone", "kim", "bob")

        run_below(tab, FIRST)
        audit = run_below(tab, "first.audit(6)")
        for definition in DEFINITIONS.values():
            expect(audit.locator(".rlm-card").get_by_text(definition)).to_be_visible()
        show(tab, audit, "review")
        audited = [judge(tab, audit, f"Record {at} of 6") for at in range(2, 7)]
        audited.append(judge(tab, audit, "Review finished"))

        reworded = run_below(tab, SECOND)
        expect(reworded.get_by_text("6 of them were seen while tuning")).to_be_visible()
        show(tab, reworded, "reworded")

        differing = {ticket for ticket in TICKETS if len(set(labels_of(ticket)[1:])) == 2}
        judged = differing & {*audited}
        assert judged, "The audit must hold a difference, to show that it is not asked again."
        left = len(differing - judged)
        compared = run_below(tab, "second.compare(first)")
        for at in range(1, left + 1):
            if at == 4:
                paid = len(server.requests)
                restart_and_run_all(tab)
                expect(audit).to_contain_text("6 records checked by kim")
                assert len(server.requests) == paid
                compared.scroll_into_view_if_needed()
            expect(compared).to_contain_text(f"Record {at} of {left}")
            if at in (1, 4):
                expect(compared.get_by_text(REWORDED)).to_be_visible()
                # This is of the comparison's own cell: those of the maps list their answers, as ever.
                # The card is the same whatever was said: every label once, in the codebook's order, and none marked.
                choices = compared.locator("[data-review=give][aria-pressed=false]")
                expect(choices).to_have_text([f"{key} {label}" for key, label in enumerate(LABELS, 1)])
                expect(compared.locator("table")).to_have_count(0)
                on_screen = tickets_in(compared.locator(".rlm-record").inner_text())
                assert tickets_in(compared.inner_html()) == on_screen
                until(lambda at=at: f"stands at record {at} of" in saved(tab))
                assert tickets_in(saved(tab)) == judged
            ticket = judge(tab, compared, f"Record {at + 1} of" if at < left else "Review finished")
            assert ticket in differing - judged
            judged.add(ticket)

        sentence = (
            "The new batch is better: it differs on 15 of 60 records, fixes 10 and breaks 5 of the 15 checked by "
            "people, and changes accuracy by +8.3 points."
        )
        expect(compared).to_contain_text(sentence)
        expect(compared.locator("tbody td:last-child")).to_have_text(["broken"] * 5 + ["fixed"] * 10)
        show(tab, compared, "comparison")
        until(lambda: sentence in saved(tab))
        (output,) = tab.save().cells[-1].outputs
        assert set(output.data) == {"text/plain", "text/html"}
        assert all(sentence in form and tickets_in(form) == differing for form in output.data.values())
        assert "<table" in output.data["text/html"]

        # Bob gets the same sample, and takes one of its tickets for a matter of logging in.
        disputed = next(ticket for ticket in audited if labels_of(ticket)[0] != "login")
        asked = []

        def bobs_key(screen):
            asked.extend(tickets_in(screen))
            return LABELS.index("login") + 1 if disputed in screen else key_for(screen)

        with chdir(bob), closing(Session(coder="bob")) as terminal:
            terminal.run(f"{READ}\ntopics = Codebook.load('topics.json')\n{FIRST}\nfirst.audit(6)", bobs_key)
        assert asked == audited
        commit(bob, "rlm-labels")
        commit(kim, "rlm-labels")
        git(kim, "pull", "--no-rebase", "--no-edit", "../bob")

        index, truth = TICKETS.index(disputed), labels_of(disputed)[0]
        merged = run_below(tab, "first.audit(6)")
        disputes = merged.locator("[data-key=disputes]")
        expect(disputes).to_contain_text("1 dispute to settle")
        for words in (disputed, f"kim gave '{truth}'", "bob gave 'login'"):
            expect(disputes.locator("tbody tr")).to_contain_text(words)
        show(tab, merged, "disputes")

        settled = run_below(tab, f"print(first.correct({{{index}: {truth!r}}})[{index}])\nfirst.agreement()")
        expect(settled.locator("pre").first).to_have_text(truth)
        expect(disputes).to_have_count(0)
        coders = settled.get_by_role("row").filter(has_text="kim").filter(has_text="bob")
        expect(coders).to_contain_text("0.833")  # Five of six: settling does not raise it.
        assert not errors
