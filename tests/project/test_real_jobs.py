"""Whole jobs on real kinds of data, from a notebook and from the terminal.

The replies are scripted. The root's code computes the answer, and the sub-model's stand-in reads what it is sent.
"""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from office import PICTURE, docx, line, paragraph, pdf

from helpers import ROOT, command
from loopback import repl

TABLE = """
from dataclasses import dataclass
from decimal import Decimal

@dataclass
class Total:
    amount: Decimal
    evidence: Quote

scans = [name for name in context if not isinstance(context[name], str) or "no text]" in context[name]]
copies = dict(zip(scans, llm_map("Transcribe this.", [context.root / name for name in scans])))
totals = llm_map("What is the total?", [copies.get(name) or context[name] for name in context], returns=Total)
RETURN([
    [name, str(each.amount), each.evidence, each.evidence.source, each.evidence.line]
    for name, each in zip(context, totals)
])
"""
WHERE = """
pieces = partition(context.tracked["rlm_kernel/settings.py"], 3000, overlap=200)
found = llm_map("Quote where retries is set.", pieces, returns=Quote | None, per_call=1)
RETURN([next(each for each in found if each)])
"""


@pytest.fixture(params=["notebook", "terminal"])
def ask(request, server):
    """Gives the answer to a question about a path, as JSON data, and what was said beside it."""

    def in_a_notebook(path, returns):
        kernel = request.getfixturevalue("kernel")
        done = kernel.run(f"%%rlm {path} -o found --returns {returns}\nGo.")
        assert done.ok, done.reply
        answer = kernel.run("import json\nprint(json.dumps(found))").text
        return json.loads(answer), done.of("update_display_data")[-1]["data"]["text/html"]

    def in_a_terminal(path, returns):
        done = command("rlm", "Go.", path, "--returns", returns)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout), done.stderr

    return in_a_notebook if request.param == "notebook" else in_a_terminal


@pytest.mark.full_size
def test_a_table_with_a_checked_source_for_each_value_from_mixed_documents(ask, server):
    openpyxl = pytest.importorskip("openpyxl")
    pytest.importorskip("pypdfium2")
    Path("invoices").mkdir()
    pdf("invoices/a.pdf", line("Invoice 1") + line("Total 12.50", 600))
    pdf("invoices/b.pdf", line("Cover letter"), PICTURE)
    docx("invoices/c.docx", paragraph("order_id 7"), footer1=paragraph("Total 30.00"))
    book = openpyxl.Workbook()
    book.active.append(["Item", "Paper"])
    book.active.append(["Total", 4.25])
    book.save("invoices/d.xlsx")

    def sub(seen):
        if seen.prompt.startswith("Transcribe"):
            return "Cover letter\nTotal 99.10" if seen.images else "There is no image."

        def total(text):
            found = re.search(r"Total[ ,]([\d.]+)", text)
            invented = "order_id" in text and seen.records  # Once, in the pack.
            return {"amount": found[1], "evidence": "Sum due: 30.00" if invented else found[0]}

        results = [{"id": id, "value": total(text)} for id, text in seen.records.items()]
        return json.dumps({"results": results} if results else total(seen.prompt))

    server.turn, server.sub = repl(TABLE), sub
    rows, said = ask("invoices", "list")
    assert [row[:4] for row in rows] == [
        ["a.pdf", "12.50", "Total 12.50", "a.pdf"],
        ["b.pdf", "99.10", "Total 99.10", None],  # It is checked against the transcription alone.
        ["c.docx", "30.00", "Total 30.00", "c.docx"],
        ["d.xlsx", "4.25", "Total,4.25", "d.xlsx"],
    ]
    assert (rows[0][4], rows[3][4], len(server.subs)) == (3, 2, 3)
    assert "b.pdf: little or no text was found on page 2" in said and "c.docx:" in said


@pytest.mark.full_size
def test_a_question_on_this_repository_is_answered_by_file_and_line(ask, server):
    if (
        not shutil.which("git")
        or subprocess.run(["git", "-C", ROOT, "status"], capture_output=True).returncode
    ):
        pytest.skip("needs git and a checkout")
    wanted = "retries: int = _setting(3"
    server.turn = repl(WHERE)
    server.sub = lambda seen: json.dumps({"value": wanted if wanted in seen.prompt else None})
    quotes, said = ask(ROOT, "list[Quote]")
    lines = (ROOT / "rlm_kernel/settings.py").read_text().split("\n")
    (number,) = (at for at, text in enumerate(lines, 1) if wanted in text)
    assert quotes == [wanted] and f"rlm_kernel/settings.py:{number}" in said
    assert "tracked" in server.turns[0].prompt
