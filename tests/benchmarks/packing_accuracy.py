"""Measures what packing costs in accuracy: a real local model labels the same 100 records in packs of each size.

    python tests/benchmarks/packing_accuracy.py local/HuggingFaceTB/SmolLM2-1.7B-Instruct banking77-test.csv

The records are questions of BANKING77 (labelled by Casanueva et al., 2020, CC BY 4.0): 20 for each of five
intents, shuffled. The wording was chosen on the 20 other records of `--others`, before any pack was measured.
"""

import argparse
import csv
import random
import time
from collections import Counter
from pathlib import Path
from typing import Literal

import psutil

from rlm_kernel import Failure, llm, llm_map, rlm
from rlm_kernel.answers.returns import ReturnType
from rlm_kernel.models.local import model as local

INSTRUCTION = "Classify the topic of this message from a bank's customer."
LABELS = {
    "card_arrival": "card delivery",
    "change_pin": "change PIN",
    "exchange_rate": "exchange rate",
    "request_refund": "refund",
    "verify_my_identity": "identity check",
}


def chosen(path, others):
    with path.open(encoding="utf-8", newline="") as file:
        rows = list(csv.reader(file))
    chance, found = random.Random(0), []
    for intent, label in LABELS.items():
        texts = chance.sample([text.strip() for text, category in rows if category == intent], 24)
        found += [(text, label) for text in (texts[20:] if others else texts[:20])]
    chance.shuffle(found)
    return zip(*found, strict=True)


def server_seconds():
    return sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())


def recorded(name):
    """A list that gets every reply of the local model."""
    model, replies = local.open_local(name.partition("/")[2]), []
    complete = model.complete

    async def recording(request, on_text):
        replies.append(reply := await complete(request, on_text))
        return reply

    model.complete = recording
    return replies


def measure(texts, truth, per_call, form, replies):
    replies.clear()
    returns = ReturnType(Literal[tuple(LABELS.values())])
    returns.is_brief = form == "lines"  # Any other type is asked for in JSON, with structured output.
    max_tokens = max(512, 30 * per_call)  # A small model's usual 512 would cut off the reply to 90 records.
    began, cpu = time.monotonic(), server_seconds()
    found = llm_map(INSTRUCTION, texts, returns=returns, per_call=per_call, max_tokens=max_tokens)
    seconds, cpu = time.monotonic() - began, server_seconds() - cpu
    labels = ["failed" if isinstance(label, Failure) else label for label in found]
    right = sum(label == true for label, true in zip(labels, truth, strict=True))
    print(
        f"{per_call} a call, {form}: {right} of {len(texts)} right, {len(replies)} calls, "
        f"{sum(reply.finish == 'length' for reply in replies)} cut off, "
        f"{sum(reply.output_tokens for reply in replies)} output tokens, {seconds:.0f} s, "
        f"{cpu:.0f} s of CPU. Answers: {dict(Counter(labels).most_common())}",
        f"The first reply began {replies[0].text[:70]!r}",
        sep="\n  ",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("data", type=Path, help="BANKING77's test file")
    parser.add_argument("--per-call", type=int, nargs="+", default=[1, 10, 90])
    parser.add_argument("--forms", nargs="+", choices=["lines", "json"], default=["lines", "json"])
    parser.add_argument("--others", action="store_true", help="use 20 other records")
    options = parser.parse_args()
    texts, truth = chosen(options.data, options.others)
    local._COMPACT_REPLY = 4096
    rlm.configure(model=options.model, trace_dir=None, call_timeout=3600)
    replies = recorded(options.model)
    llm("Is water wet?", returns=bool)  # Reads the weights from disk.
    for per_call in options.per_call:
        for form in options.forms if per_call > 1 else ["json"]:  # A record alone is asked for in one way.
            measure(texts, truth, per_call, form, replies)


if __name__ == "__main__":
    main()
