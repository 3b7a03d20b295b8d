"""Asks the README's question in five wordings, and holds each answer and label against BANKING77's intents."""

import argparse
import time
from pathlib import Path

from packing_accuracy import server_seconds

from rlm_kernel import rlm

EXAMPLES = Path(__file__).parents[2] / "examples"
TOPICS = {"refund": "a refund", "exchange_rate": "exchange rates"}
WORDINGS = [
    "How many of these questions are about {}?",
    "How many questions concern {}?",
    "Count the questions that are about {}.",
    "How many customers ask about {}?",
    "What number of these messages have to do with {}?",
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="local/HuggingFaceTB/SmolLM2-1.7B-Instruct")
    parser.add_argument("--topics", nargs="+", choices=TOPICS, default=list(TOPICS))
    options = parser.parse_args()
    rlm.configure(model=options.model, max_iterations=4, call_timeout=3600, cell_timeout=3600)
    intents = (EXAMPLES / "intents.txt").read_text(encoding="utf-8").lower().split()
    for wording in WORDINGS:
        for topic in options.topics:
            truth, began, cpu = [topic in intent for intent in intents], time.monotonic(), server_seconds()
            run = rlm.run(question := wording.format(TOPICS[topic]), EXAMPLES / "questions.txt", quiet=True)
            labels = next((batch for batch in run.batches if len(batch) == len(truth)), [])
            wrong = [line for line, (got, true) in enumerate(zip(labels, truth), 1) if got is not true]  # noqa: B905
            print(f"{question} {run.value if run.status == 'returned' else run.error!r}, truly {sum(truth)}")
            print(f"  {run.cells()[-1].code.splitlines()[-1] if run.cells() else 'no code'}")
            print(f"  {len(labels)} labels, wrong on lines {wrong}")
            print(f"  {time.monotonic() - began:.0f} s, {server_seconds() - cpu:.0f} s of CPU", flush=True)


if __name__ == "__main__":
    main()
