"""The code of docs/recipes.md, taken from the page and run in a real kernel or shell.

The replies are scripted, and the sample data is model-written. The root's code computes each answer from the files.
"""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from office import PICTURE, docx, line, paragraph, pdf

from helpers import BIN, ROOT, Notebook, by_record, sent
from loopback import repl

PAGE = (ROOT / "docs/recipes.md").read_text(encoding="utf-8")
TOPICS = {"Please refund": "refund", "Money back for": "refund", "Crash in": "bug", "Thanks for": "other"}
TICKETS = [f"{start} order {n}" for n, start in enumerate([*TOPICS] * 100)]
REFUNDS = 'llm_map("Is this about a refund?", {}, returns=bool).retry().count(True)'
INVOICES = """
from dataclasses import dataclass
from decimal import Decimal

@dataclass
class Total:
    amount: Decimal
    evidence: Quote

rows = []
for name, text in context.items():
    if isinstance(text, str):
        found = llm({"prompt": "What is the total?", "input": text}, returns=Total)
        rows.append({"file": name, "total": found.amount, "evidence": found.evidence})
    else:
        total = llm(["What is the total?", context.root / name], returns=Decimal)
        rows.append({"file": name, "total": total, "evidence": None})
RETURN(rows)
"""


@pytest.fixture(
    autouse=True, params=["docs", pytest.param("tests/fixtures/12349a3-manual", marks=pytest.mark.full_size)]
)
def _page(request, monkeypatch):
    """The released recipes must keep working too."""
    monkeypatch.setitem(globals(), "PAGE", (ROOT / request.param / "recipes.md").read_text(encoding="utf-8"))


def recipe(title, language):
    """The blocks of one language under a heading."""
    (section,) = (each for each in PAGE.split("\n## ") if each.startswith(f"{title}\n"))
    return re.findall(rf"^```{language}\n(.*?)^```$", section, re.MULTILINE | re.DOTALL)


def run_cell(kernel, code):
    done = kernel.run(code)
    assert done.ok, "\n".join(done.reply["traceback"])
    return done


def run_shell(code, **options):
    done = subprocess.run(
        code, shell=True, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options
    )
    assert done.returncode == 0, done.stderr
    return done


def write_tickets(tickets):
    Path("tickets.csv").write_text("id,text\n" + "".join(f"{n},{text}\n" for n, text in enumerate(tickets)))


def topic(text):
    return next(label for start, label in TOPICS.items() if start in text)


def is_refund(record):
    return topic(str(record)) == "refund"


def review(kernel, shown):
    """Press the true label's key for each record, as the page would. Gives the records that were shown."""
    *_, comm = (each["comm_id"] for each in shown.of("comm_open") if "picture" in each["data"]["state"])
    message, turn, seen = {"action": "hello"}, None, []
    while True:
        content = {"comm_id": comm, "data": {"method": "custom", "content": message}}
        kernel.client.shell_channel.send(kernel.client.session.msg("comm_msg", content))
        card = ""
        while not card or f'data-turn="{turn}"' in card:
            data = kernel.client.get_iopub_msg(timeout=60)["content"].get("data", {})
            card = data.get("content", {}).get("sections", {}).get("card", "")
        if "Review finished" in card:
            return seen
        seen.append(TICKETS[int(re.search(r"order (\d+)", card)[1])])
        turn = re.search('data-turn="(.*?)"', card)[1]
        message = {"review": "give", "turn": turn, "code": ["refund", "bug", "other"].index(topic(seen[-1]))}


def test_label_and_audit_a_table(kernel, server):
    pandas = pytest.importorskip("pandas", reason="needs the tables extra")
    write_tickets(TICKETS)
    server.sub = by_record(lambda text: "other" if "Money back" in text else topic(text))  # Half are missed.
    label, count = recipe("Label and audit a table", "python")

    checked = review(kernel, run_cell(kernel, label))
    counts = run_cell(kernel, count).result

    found = 100 + sum("Money back" in text for text in checked)
    labelled, estimate, low, high = map(float, re.search("^refund (.*)", counts, re.MULTILINE)[1].split())
    assert len(checked) == 100 and labelled == found < low <= 200 <= high and low < estimate < high
    saved = pandas.read_csv("labelled.csv")
    assert list(saved.text) == TICKETS
    assert list(saved.topic) == [
        "other" if "Money back" in text and text not in checked else topic(text) for text in TICKETS
    ]
    run_cell(kernel, label)
    assert run_cell(kernel, count).result == counts and sorted(sent(server)) == sorted(TICKETS)


def test_extract_from_documents_with_quotes(kernel, server):
    openpyxl = pytest.importorskip("openpyxl", reason="needs the documents extra")
    pytest.importorskip("pypdfium2", reason="needs the documents extra")
    Path("invoices").mkdir()
    pdf("invoices/a.pdf", line("Invoice 1") + line("Total 12.50", 600))
    docx("invoices/b.docx", paragraph("Total 30.00"))
    book = openpyxl.Workbook()
    book.active.append(["Item", "Paper"])
    book.active.append(["Total", 4.25])
    book.save("invoices/c.xlsx")
    pdf("invoices/scan.pdf", PICTURE)

    def read(seen):
        if seen.images:
            return "99.10"
        found = re.search(r"Total[ ,]([\d.]+)", seen.texts[0])
        invented = len(server.subs) == 1
        return json.dumps({"amount": found[1], "evidence": "Sum due: 12.50" if invented else found[0]})

    server.turn, server.sub = repl(INVOICES), read
    (code,) = recipe("Extract from documents with quotes", "python")

    assert run_cell(kernel, code).text.splitlines() == [
        "a.pdf 12.50 a.pdf:3: Total 12.50",
        "b.docx 30.00 b.docx:1: Total 30.00",
        "c.xlsx 4.25 c.xlsx:2: Total,4.25",
        "scan.pdf 99.10 check by eye",
    ]
    assert "scan.pdf" in kernel.value("rlm.last.notices")


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
@pytest.mark.full_size
def test_ask_a_repository(server):
    for name in ("net/client.py", "node_modules/client.py"):
        Path(name).parent.mkdir()
        Path(name).write_text("import time\n\nRETRIES = 3  # per request\n")
    Path(".gitignore").write_text("node_modules\n")
    run_shell("git init")
    server.sub = lambda seen: json.dumps({"value": "RETRIES = 3" if "RETRIES" in seen.prompt else None})
    server.turn = repl(
        'found = llm_map("Quote the limit.", context.tracked.values(), returns=Quote | None, per_call=1)\n'
        "RETURN([each for each in found if each])"
    )
    ((command,), (printed,)) = (recipe("Ask a repository", language) for language in ("sh", "text"))

    done = run_shell(command)

    place, answer = printed.splitlines()
    assert place in done.stderr and done.stdout == f"{answer}\n"


@pytest.mark.full_size
def test_pair_a_strong_root_with_a_cheap_sub_model(provider):
    server = provider("anthropic", other_models=["claude-haiku-4-5"])
    write_tickets(TICKETS)
    server.turn = repl(f"RETURN({REFUNDS.format('context.splitlines()[1:]')})")
    server.sub = by_record(is_refund)
    (code,) = recipe("Pair a strong root with a cheap sub-model", "python")
    kernel = Notebook(env=server.environment)
    try:
        printed = run_cell(kernel, code).text
    finally:
        kernel.close()

    refunds, root, sub = re.fullmatch(r"(\d+) refunds; root \$(.*), sub-calls \$(.*)\n", printed).groups()
    assert refunds == "200" and float(root) > 0 and float(sub) > 0
    assert {seen.body["model"] for seen in server.turns} == {"claude-sonnet-5-5"}
    assert {seen.body["model"] for seen in server.subs} == {"claude-haiku-4-5"}


@pytest.mark.full_size
def test_run_it_every_week(server, tmp_path, monkeypatch, request):
    pytest.importorskip("pandas", reason="needs the tables extra")
    Path("reports").mkdir()
    monkeypatch.chdir("reports")
    write_tickets(TICKETS)
    count = REFUNDS.format("context.text")
    module = f"def answer(context):\n    return {count}\n\nRETURN(answer(context))"
    server.script(repl(f"RETURN({count})"), repl(module))
    server.sub = by_record(is_refund)
    (export,), (by_hand,), (by_cron,) = (
        recipe("Run it every week", language) for language in ("python", "sh", "crontab")
    )
    run_cell(request.getfixturevalue("kernel"), export)
    server.requests.clear()

    assert run_shell(by_hand).stdout == "200\n" and not server.requests

    new = ["Please refund order 400", "Crash in order 401"]
    write_tickets([*new, *TICKETS])
    Path(".venv").symlink_to(BIN.parent)
    Path("keys.env").write_text(
        "".join(f"export {name}={value}\n" for name, value in server.environment.items())
    )
    bare = {"HOME": str(tmp_path), "PATH": os.defpath, "RLM_API_KEY_FILE": "none", "HF_HUB_OFFLINE": "1"}
    run_shell(by_cron.split(maxsplit=5)[5], cwd=tmp_path, env=bare)

    assert Path("refunds.log").read_text() == "201\n" and sent(server) == new and not server.turns
