"""The questions of lessons 8 and 9, and the answers that real classifiers gave to them.

banking.csv holds 2,000 of the 3,080 test questions of BANKING77, labelled by Casanueva, Temčinas, Gerz,
Henderson and Vulić (2020), "Efficient Intent Detection with Dual Sentence Encoders". It is from
https://github.com/PolyAI-LDN/task-specific-datasets, under https://creativecommons.org/licenses/by/4.0/.
We shuffled them, tidied their white space, and merged their 77 intents into two: `truth` is "refund" for
request_refund and Refund_not_showing_up, and "other" for the rest. `topic` merges them into the seven of topics.toml.

The column `labeller` is ours. It is what a logistic regression said, which had learnt from the other 1,080
questions, as embedded by sentence-transformers/all-MiniLM-L6-v2. scripts/record_labeller.py in rlm-kernel's
repository makes the file again, and scripts/lesson_coverage.py measures how often the lesson's interval holds.

The columns `first` and `reworded` are ours too, and topics.py plays them back. Each is the topic whose definition
lies nearest to the question in the same embedding, under one of lesson 9's two wordings.
"""

import csv
from dataclasses import replace
from pathlib import Path

import sub_calls

from rlm_kernel import ConfigError, Scripted

with Path(__file__).with_name("banking.csv").open(encoding="utf-8", newline="") as file:
    ROWS = list(csv.DictReader(file))
_GIVEN = {row["text"]: row["labeller"] for row in ROWS}

questions = [row["text"] for row in ROWS]
truth = {row["text"]: row["truth"] for row in ROWS}


def _recorded(prompt):
    try:
        return sub_calls.answer(
            prompt, {"What is this question about?": (("refund", "other"), _GIVEN.__getitem__)}
        )
    except (ConfigError, KeyError):
        raise ConfigError(
            "The recording has only this lesson's questions, instruction and labels. "
            f"For others, take model=labeller out of the call, and set a model.\n{sub_calls.SWITCH}"
        ) from None


labeller = Scripted(_recorded)
labeller.info = replace(labeller.info, caveat="Scripted replies: a recording of a real classifier's answers.")
