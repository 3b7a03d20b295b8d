"""The manual's examples run, against scripted replies, and its links and tables match the product."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from PIL import Image

from helpers import ROOT, by_record, shared
from loopback import repl
from rlm_kernel.cli import main
from rlm_kernel.kernels.sandbox import unavailable
from rlm_kernel.models.select import DEFAULTS
from rlm_kernel.settings import HELP
from rlm_kernel.trace import events

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
COMMAND = re.compile(r"rlm(-kernel)? |python weekly\.py ")
# These need a hub, a cluster, a browser or earlier results, or are what is running now. Other tests cover them.
NOT_RUN = re.compile(r"oolong|--model local/|--scheduler|rlm-kernel lab|a\.jsonl|pip install")


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```$", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL
    )


def commands(page):
    lines = (line for block in blocks(page, "sh") for line in block.replace("\\\n", "").splitlines())
    return [line for line in lines if COMMAND.match(line) and not NOT_RUN.search(line)]


def turn(seen):
    if "a whole Python module" in seen.prompt:
        return repl("def answer(context):\n    return len(context)\n\nRETURN(answer(context))")
    return repl(
        "RETURN(len(context))"
        if "must be given: int" in seen.prompt or "integer" in seen.prompt
        else "RETURN('fine')"
    )


def sub(seen):
    """A value of the type that the example asks for."""

    def value(record):
        if "categories that do not overlap" in seen.prompt:
            return [{"label": "refund", "definition": "Asks for money back."}]
        if "one candidate that" in seen.prompt or "Rate the record" in seen.prompt:
            return 1
        if "Rank the candidates" in seen.prompt:
            return [1, 2]
        if "What does this part set?" in seen.prompt:
            return {"kind": "other", "reason": record.strip()}
        if "What is the total?" in seen.prompt or "2 + 3" in seen.prompt:
            return 5
        if "Anna is 30" in seen.prompt:
            return {"Anna": 30, "Ben": 40}
        if "true" in seen.prompt or "boolean" in seen.prompt:
            return True
        return next((label for label in ("refund", "animal") if label in seen.prompt), "fine")

    if seen.records:
        return json.dumps(
            {"results": [{"id": id, "value": value(text)} for id, text in seen.records.items()]}
        )
    return json.dumps(value(seen.prompt))


def write_the_files_that_examples_name():
    shutil.copytree(ROOT / "examples", "examples")
    Path("data.csv").write_text("value\n2000\n")
    for name in ("tickets.txt", "week1.txt", "week2.txt"):
        Path(name).write_text("Please refund my order.\n")
    Path("receipts").mkdir()
    for colour in ("white", "grey"):
        Image.new("RGB", (40, 60), colour).save(f"receipts/{colour}.jpg")


@pytest.mark.parametrize(
    "page",
    [
        page
        for page in (*PAGES, *sorted(ROOT.glob("tests/fixtures/12349a3-manual/*.md")))
        if (blocks(page, "python") or commands(page)) and page.name != "recipes.md"
    ],
    ids=lambda page: page.name,
)
@pytest.mark.quick_cases(3)
def test_the_examples_run(page, kernel, server):
    """The recipes have test_recipes.py, which checks their results too."""
    if page.name == "evaluation.md":
        pytest.importorskip("matplotlib")
        shutil.copy(shared("trec-train.label"), ".")
    if page.name in ("matching.md", "cost.md"):
        pytest.importorskip("sklearn")
    if page.name == "README.md":  # A page of the manual defines every variable that it uses.
        kernel.value("tickets = ['Please refund my order.']")
    server.turn, server.sub = turn, sub
    write_the_files_that_examples_name()
    for code in blocks(page, "python"):
        done = kernel.run(code.replace("http://localhost:8000/v1", server.url))
        assert done.ok, f"{code}\n{done.reply['evalue']}"
    for line in commands(page):
        if "--sandbox" not in line or not unavailable():
            done = subprocess.run(line, shell=True, stdin=subprocess.DEVNULL, capture_output=True, text=True)
            assert done.returncode == 0, f"{line}\n{done.stdout}\n{done.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_named_source_files_exist(page):
    text = page.read_text(encoding="utf-8")
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings
            ]
    for path in re.findall(r"`(\w+/[\w/]+\.py)`", text):
        assert os.path.exists(ROOT / path) or os.path.exists(ROOT / "rlm_kernel" / path), path


def test_every_setting_default_model_and_page_is_listed():
    settings, readme = (
        (ROOT / name).read_text(encoding="utf-8") for name in ("docs/settings.md", "README.md")
    )
    assert not [name for name in (*HELP, *DEFAULTS.values()) if f"`{name}`" not in settings]
    assert not [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme]


def test_every_command_and_stored_event_is_listed():
    api, traces = ((ROOT / "docs" / name).read_text(encoding="utf-8") for name in ("api.md", "traces.md"))
    listed = api.partition("| `rlm-kernel` |")[2]
    assert not [name for name in main.commands if f"`{name}`" not in listed]
    kinds = [
        kind for kind in vars(events).values() if isinstance(kind, type) and issubclass(kind, events.Event)
    ]
    stored = [kind for kind in kinds if not kind.__subclasses__() and not issubclass(kind, events.Transient)]
    assert stored and not [kind.__name__ for kind in stored if f"`{kind.__name__}`" not in traces]


def test_the_readmes_command_finds_its_file_and_states_its_true_answer(server):
    readme, examples = (ROOT / "README.md").read_text(encoding="utf-8"), ROOT / "examples"
    texts = [(examples / name).read_text(encoding="utf-8") for name in ("questions.txt", "intents.txt")]
    intents = dict(zip(*map(str.splitlines, texts), strict=True))
    server.sub = by_record(lambda text: "exchange_rate" in intents[text])
    server.script(repl("RETURN(sum(llm_map('Is it?', context.splitlines(), returns=bool)))"))
    shutil.copytree(examples, "examples")
    asked = re.search(r"&& (rlm .*)", readme)[1]
    done = subprocess.run(asked, shell=True, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert f"true answer is {done.stdout.strip()}" in readme, done.stderr
    counted = done.stderr.partition("True: 8 of 40 records\n")[2].splitlines()
    assert [text.strip()[:40] for text in counted] == [
        text[:40] for text in intents if "exchange_rate" in intents[text]
    ]
    assert not [
        text for text in intents if text in (ROOT / "rlm_kernel/run/loop/prompts/compact.md").read_text()
    ]
