"""Stores what this release makes, for later ones to open: `python scripts/make_release_fixtures.py FOLDER`.

Run it once for a release, on that release's code. The replies come from the scripted loopback server, and
the code in them really runs. It needs the test extra.
"""

import base64
import json
import os
import pickle
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import zlib
from contextlib import chdir, closing, suppress
from pathlib import Path
from typing import Literal

import pandas
import pexpect
from PIL import Image

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests/support"))

from helpers import BIN, until  # noqa: E402
from loopback import HANG, Server, Status, repl  # noqa: E402
from rlm_kernel import RunError, llm, llm_batch, llm_map, rlm  # noqa: E402
from rlm_kernel.evals import Task, evaluate  # noqa: E402

TOPICS = {
    "Please refund my order.": "refund",
    "The app crashes.": "bug",
    "I want my money back.": "refund",
    "Where is the café?": "other",
    "Saving fails.": "bug",
    "I was charged twice.": "refund",
    "Thank you!": "other",
}
TICKETS = list(TOPICS)
TOPIC = "from typing import Literal\nTopic = Literal['refund', 'bug', 'other']\n"
LABELS = "rows = llm_map('Topic?', context, returns=Topic, per_call=3)\nprint(list(rows))"
TEXTS = "texts = llm_map('Topic?', list(context.text), returns=Topic, per_call=4)"
MAP = "llm_map('Topic?', context.text, returns=Topic)"
CLASSES = """\
from dataclasses import dataclass
from enum import Enum
from pydantic import BaseModel, Field

@dataclass
class Triage:
    topic: str
    words: int

class Kind(Enum):
    REFUND = 'refund'
    BUG = 'bug'
    OTHER = 'other'

class Verdict(BaseModel):
    '''What to do with a ticket.'''
    kind: Kind
    note: str | None = Field(None, description='For the customer.')"""
# Three records at two a call make one pack and one record alone, which word their schemas differently.
TURNS = {
    "Label the tickets.": [
        "Rows first.\n" + repl(TOPIC + LABELS),
        repl(TEXTS, "RETURN({'rows': list(rows), 'refunds': texts.count('refund')})"),
    ],
    "Triage the tickets.": [
        repl(
            CLASSES,
            "triaged = llm_map('Triage.', context, returns=Triage, per_call=2)",
            "verdicts = llm_map('Verdict?', context, returns=Verdict, per_call=2)",
        ),
        repl("RETURN([[t.topic, t.words, v.kind.name] for t, v in zip(triaged, verdicts)])"),
    ],
    "Sort the tickets.": [
        repl(
            CLASSES,
            "kinds = llm_map('Topic?', context, returns=Kind, per_call=2)",
            "wishes = llm_map('Wish?', context, returns=str | None, per_call=2)",
        ),
        repl("RETURN([[kind.name, wish] for kind, wish in zip(kinds, wishes)])"),
    ],
    "Delegate.": [
        repl(
            "first = rlm('Shout it.', context[0])",
            "counts = rlm_batch([('Count its words.', text) for text in context[1:]], returns=int)",
        ),
        repl("RETURN([first, *counts])"),
    ],
    "Shout it.": [repl("RETURN(llm(context))")],
    "Count its words.": [repl("RETURN(len(context.split()))")],
    "Shout the words.": [repl("loud = llm_batch(context.split())"), repl("RETURN(list(loud))")],
    "And once more?": [repl("RETURN(' '.join([*loud, llm('again')]))")],
    "Count the refunds.": [
        repl(TOPIC + "heading = llm('refunds')"),
        repl("topics = llm_map('Topic?', context, returns=Topic, per_call=2)"),
    ],
    "Shout until killed.": [repl("heading = llm('words')"), repl("loud = llm_batch(context.split())")],
    "How many refunds?": [repl(TOPIC + f"topics = {MAP}"), repl("RETURN(topics.count('refund'))")],
    "Name the colours.": [repl("RETURN(list(llm_map('Colour?', context)))")],
}
MODULE = repl(f"{TOPIC}\ndef answer(context):\n    return {MAP}.count('refund')")
# The person who reviews agrees with the model on every record but these.
VERDICTS = TOPICS | {"I was charged twice.": "bug"}
BARE_BATCH = f"""
from typing import Literal
from rlm_kernel import llm_map
topics = llm_map('Subject?', {[*TICKETS, TICKETS[0]]}, returns=Literal['refund', 'bug', 'other'])
topics.audit(8)
topics.correct({{3: 'bug'}})
"""


def value(instruction, record):
    text = record["text"] if isinstance(record, dict) else record
    return {
        "Topic?": TOPICS[text],
        "Subject?": TOPICS[text],
        "Triage.": {"topic": TOPICS[text], "words": len(text.split())},
        "Verdict?": {"kind": TOPICS[text], "note": None},
        "Wish?": "money" if TOPICS[text] == "refund" else None,
    }[instruction]


def answer(seen):
    """The reply to a pack, to a record alone, or to a plain prompt."""
    instruction, *rest = seen.prompt.split("\n\n")
    if instruction == "Colour?":
        return "a colour"
    if seen.records:
        results = [{"id": id, "value": value(instruction, record)} for id, record in seen.records.items()]
        return json.dumps({"results": results})
    if rest:
        return json.dumps(value(instruction, json.loads(rest[0]) if rest[0].startswith("{") else rest[0]))
    return Status(400, "This prompt is refused.") if seen.prompt == "refused" else seen.prompt.upper()


def make_finished_runs():
    table = pandas.DataFrame({"text": TICKETS, "days": range(1, 8)}, index=range(101, 108))
    rlm.run("Label the tickets.", table, trace_dir="runs").save("labels.ipynb")
    for query in ("Triage the tickets.", "Sort the tickets.", "Delegate."):
        rlm(query, TICKETS[:3], trace_dir="runs")
    rlm.run("Shout the words.", "one two one", returns=list[str], trace_dir="runs").ask("And once more?")


def make_stopped_run(server):
    def interrupt_at_the_third_pack(seen):
        if TICKETS[4] not in seen.records.values():
            return answer(seen)
        os.kill(os.getpid(), signal.SIGINT)
        return HANG

    server.sub = interrupt_at_the_third_pack
    with suppress(KeyboardInterrupt):
        rlm("Count the refunds.", TICKETS, returns=int, trace_dir="runs", concurrency=1)
    server.sub = answer


def make_killed_run(server):
    server.sub = lambda seen: HANG if seen.prompt == "red" else answer(seen)
    words = [BIN / "rlm", "Shout until killed.", "--trace-dir", "runs", "--concurrency", "1", "--quiet"]
    with subprocess.Popen(words, stdin=subprocess.PIPE) as process:
        try:
            process.stdin.write(b"black white red green blue")
            process.stdin.close()
            until(lambda: server.requests[-1].prompt == "red")
        finally:
            process.kill()
    server.sub = answer


def make_pickles():
    """With no `trace_dir`, since a pickled run holds the absolute path of its folder."""
    run = rlm.run("Shout the words.", "one two", trace_dir=None)
    Path("run.pickle").write_bytes(pickle.dumps(run))
    try:
        rlm("Shout the words.", "one two", max_iterations=1, trace_dir=None)
    except RunError as error:
        Path("run-error.pickle").write_bytes(pickle.dumps(error))
    # A RangeIndex is pickled as three integers and a name, with no array of one version of NumPy or pandas.
    prompts = pandas.Series(["one", "refused", "two"], index=pandas.RangeIndex(10, 40, 10, name="ticket"))
    Path("batch.pickle").write_bytes(pickle.dumps(llm_batch(prompts)))


def make_cache():
    rlm.configure(cache=True, trace_dir="cache")
    llm("alone")
    llm("briefly", system="Be brief.", max_tokens=50)
    llm_batch(["red", {"prompt": "green"}, "red"])
    llm_map("Topic?", TICKETS, returns=Literal["refund", "bug", "other"], per_call=3)
    llm_map("Topic?", TICKETS)
    rlm("Shout the words.", "one two", returns=list[str])


def review(*words):
    """Run a command that starts a review, and press the keys that a person would."""
    environment = os.environ | {"TERM": "xterm", "NO_COLOR": "1", "RLM_TRACE_DIR": "reviewed"}
    screen = pexpect.spawn(
        str(words[0]), list(words[1:]), env=environment, encoding="utf-8", timeout=120, dimensions=(40, 160)
    )
    while screen.expect([r"--- Record \d+ of \d+[^\n]*\n(.*?)\r\n.*?q\]?uit: ", pexpect.EOF]) == 0:
        screen.send(str(["refund", "bug", "other"].index(VERDICTS[screen.match[1]]) + 1))
    screen.close()
    if screen.exitstatus:
        sys.exit(screen.before)


def make_reviewed_work(server):
    table = pandas.DataFrame({"text": TICKETS, "days": range(1, 8)}, index=range(101, 108))
    run = rlm.run("How many refunds?", table, returns=int, trace_dir="reviewed")
    server.turn = lambda seen: MODULE
    run.export("weekly.py", cache=True)
    server.plays(TURNS)
    run.batches[0].audit(3, judge=TOPICS.get)
    review(BIN / "rlm-kernel", "audit", run.id, "-n", "7")
    run = rlm.load(run.path)
    run.batches[0].correct({107: "bug"})
    run.save("reviewed.ipynb")
    run.save("no-data.ipynb", data=False)
    review(sys.executable, "-c", BARE_BATCH)


def make_run_with_images():
    squares = [Image.new("RGB", (16, 16), colour) for colour in ("red", "blue")]
    rlm.run("Name the colours.", squares, trace_dir="images").save("images.ipynb")


def make_eval_results():
    task = Task(id="three", query="Count its words.", context="one two three", answer=3)
    evaluate([task], strategies=["code"], output="results.jsonl", trace_dir=None, quiet=True)


def refuse_local_paths(folder):
    places = {tempfile.gettempdir(), str(ROOT), sys.prefix, sys.base_prefix, str(Path.home())}
    for file in filter(Path.is_file, folder.rglob("*")):
        data = file.read_bytes()
        for record in re.findall(rb'playback\(\\"([^\\]+)', data):
            data += zlib.decompress(base64.b64decode(record))
        if found := [place for place in places if f"{place}/".encode() in data]:
            sys.exit(f"{file.name} holds the path {found[0]}, so nothing was stored.")


def main(output):
    if (output / "runs").exists():
        sys.exit(f"{output} holds a release's fixtures, which must never be made again. Name another folder.")
    for name in [name for name in os.environ if name.startswith("RLM_") or name.endswith("_API_KEY")]:
        del os.environ[name]
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch), closing(Server()) as server:
        os.environ["IPYTHONDIR"] = str(Path("ipython").absolute())
        os.environ.update(server.environment, RLM_API_KEY_FILE="none")
        server.plays(TURNS)
        server.sub = answer
        (made := Path("made").absolute()).mkdir()
        with chdir(made):
            make_finished_runs()
            make_stopped_run(server)
            make_killed_run(server)
            make_pickles()
            make_reviewed_work(server)
            make_run_with_images()
            make_eval_results()
            make_cache()
        refuse_local_paths(made)
        # Among the hidden files, each run has a .gitignore that would keep it out of the repository.
        shutil.copytree(made, output, ignore=shutil.ignore_patterns(".*"), dirs_exist_ok=True)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).absolute())
