"""Lesson 8's questions, and the answers that a real labeller gave to them.

banking.csv holds 2,000 of the 3,080 test questions of BANKING77, labelled by Casanueva, Temčinas, Gerz,
Henderson and Vulić (2020), "Efficient Intent Detection with Dual Sentence Encoders". It is from
https://github.com/PolyAI-LDN/task-specific-datasets, under https://creativecommons.org/licenses/by/4.0/.
We shuffled them, tidied their white space, and merged their 77 intents into two: `truth` is "refund" for
request_refund and Refund_not_showing_up, and "other" for the rest.

The column `labeller` is ours. It is what a logistic regression said, which had learnt from the other 1,080
questions, as embedded by sentence-transformers/all-MiniLM-L6-v2. scripts/record_labeller.py in rlm-kernel's
repository makes the file again, and scripts/lesson_coverage.py measures how often the lesson's interval holds.
"""

import csv
from dataclasses import replace
from pathlib import Path

import sub_calls

from rlm_kernel import ConfigError, Scripted

with Path(__file__).with_name("banking.csv").open(encoding="utf-8", newline="") as file:
    _ROWS = list(csv.DictReader(file))
_GIVEN = {row["text"]: row["labeller"] for row in _ROWS}

questions = [row["text"] for row in _ROWS]
truth = {row["text"]: row["truth"] for row in _ROWS}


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
