"""Takes the manual's pictures in a real JupyterLab. It needs the dev extra and Chromium.

docs/widget.png is a run whose tickets and replies are model-written, and come from a server on loopback. Their
code really runs. docs/audit.png has lesson 8's questions and its recording of a real labeller.
"""

import asyncio
import random
import shutil
import sys
import tempfile
import threading
from pathlib import Path

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "tests/support"))

import browser  # noqa: E402
from loopback import Say, Server, repl  # noqa: E402

TICKETS = {
    "The kettle arrived cracked. I would like my money back.": "refund",
    "I was charged twice for one order. Please return one payment.": "refund",
    "My parcel has said 'out for delivery' since Monday.": "delivery",
    "Only one of the two chairs was in the box.": "delivery",
    "The coat is too small. Can I send it back and be repaid?": "refund",
    "How do I change the address on my profile?": "account",
    "The reset link in your email has expired again.": "account",
}
TURNS = [
    Say("First a look at the data.\n" + repl("print(context.shape)\ncontext.head(3)"), delay=0.8),
    Say(
        "Keywords would miss “money back”, so a model reads each ticket and code does the counting.\n"
        + repl(
            "from typing import Literal\n"
            'Topic = Literal["refund", "delivery", "account"]\n'
            'topics = llm_map("What is this ticket about?", context.text, returns=Topic)\n'
            'print(len(topics.failures), "failed")'
        ),
        delay=1.1,
    ),
    Say(
        "Now to count.\n" + repl("counts = topics.to_pandas().value_counts()\nRETURN(int(counts['refund']))")
    ),
]
CELL = "%%rlm tickets --returns int\nHow many of these tickets ask for a refund?"
AUDIT = "def published_label(text):\n    return truth[text]\nlabels.audit(300, judge=published_label)"
LABEL = (
    "from typing import Literal\nfrom banking import labeller, questions, truth\n"
    'labels = llm_map("What is this question about?", questions, returns=Literal["refund", "other"], model=labeller)'
)


def serve(release):
    """A server that answers 15 packs, and holds the rest until `release` is set."""
    server = Server()
    server.script(*TURNS)

    async def label(seen):
        if not seen.records:  # The check of packs asks about a few records alone.
            return next(topic for text, topic in TICKETS.items() if text in seen.prompt)
        held = sum(bool(each.records) for each in server.subs) > 15
        while held and not release.is_set():
            await asyncio.sleep(0.05)
        lines = (f"{id} {TICKETS[text]}" for id, text in seen.records.items())
        return Say("\n".join(lines), delay=random.uniform(0.8, 1.6))

    server.sub = label
    return server


def start(lab, server, *more, **options):
    texts = random.Random(0).choices(list(TICKETS), k=2000)
    (lab.folder / "tickets.csv").write_text("text\n" + "".join(f'"{text}"\n' for text in texts))
    (lab.folder / "scripted.py").write_text(
        f"from rlm_kernel import rlm\nrlm.configure(**{server.settings})\n"
    )
    load = 'import pandas as pd, scripted  # The replies are scripted.\ntickets = pd.read_csv("tickets.csv")'
    tab = lab.open(load, CELL, *more, **options)
    tab.run()
    tab.widget.get_by_text("1,350 of 2,000").wait_for()
    return tab


def take(tab, name, bottom):
    tab.page.mouse.move(0, 0)
    panel = tab.page.locator("#jp-main-dock-panel").bounding_box()
    clip = panel | {"height": bottom.bounding_box()["y"] + bottom.bounding_box()["height"] + 8 - panel["y"]}
    tab.page.screenshot(path=ROOT / "docs" / name, clip=clip, animations="disabled")


def a_run(lab):
    release = threading.Event()
    server = serve(release)
    tab = start(lab, server, name="tickets")
    tab.command("application:toggle-left-area")
    tab.widget.locator("[data-row='1'] td").first.click()
    tab.widget.locator(".rlm-opened mark").first.wait_for()
    take(tab, "widget.png", tab.widget)
    release.set()
    server.close()


def an_audit(lab):
    for name in ("banking.csv", "banking.py", "sub_calls.py"):
        shutil.copy(ROOT / "notebooks" / name, lab.folder)
    tab = lab.open(LABEL, AUDIT, name="refunds")
    tab.run()
    tab.page.locator(".rlm-estimates").wait_for()
    if tab.page.locator("#jp-left-stack").is_visible():
        tab.command("application:toggle-left-area")
    for fold in ("matrix", "wrong"):
        tab.page.locator(f"[data-key={fold}] > summary").click()
    tab.page.wait_for_timeout(1000)
    take(tab, "audit.png", tab.page.locator(".rlm-audit"))


def main():
    with tempfile.TemporaryDirectory() as folder, browser.lab(folder) as lab:
        lab.context = lab.window(viewport={"width": 1080, "height": 1600}, device_scale_factor=1.5)
        a_run(lab)
        an_audit(lab)


if __name__ == "__main__":
    main()
