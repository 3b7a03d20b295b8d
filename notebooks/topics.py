"""Lesson 9's data, and what answers in a model's place. banking.py has the data's source and licence.

The categories that it proposes are scripted: they are the model-written ones in topics.toml, whatever the sample.
The label of each question is a recording of a real classifier, which chose the nearest definition.
"""

import json
import re
import tomllib
from dataclasses import replace
from pathlib import Path

import pandas as pd
import sub_calls
from banking import ROWS

from rlm_kernel import ConfigError, Scripted

_INSTRUCTION = "What are these customers asking about?"
_TOPICS = tomllib.loads(Path(__file__).with_name("topics.toml").read_text(encoding="utf-8"))
_FIRST = _TOPICS["first"] | {"other": "Fits none of the other labels."}
_WORDINGS = {"first": _FIRST, "reworded": _FIRST | _TOPICS["reworded"]}
_GIVEN = {row["text"]: row for row in ROWS}

# Both of llm_codebook's prompts, to find categories and to merge them, end their first line so.
_FOR_CATEGORIES = re.compile(rf".* for each of many records:\n{re.escape(_INSTRUCTION)}\n\n")

questions = pd.Series([row["text"] for row in ROWS], name="question")
published = pd.Series([row["topic"] for row in ROWS], name="topic")


def _reply(prompt):
    if _FOR_CATEGORIES.match(prompt):
        return json.dumps([{"label": label, "definition": text} for label, text in _TOPICS["first"].items()])
    for column, definitions in _WORDINGS.items():
        if sub_calls.definitions(prompt) == definitions:
            return _recorded(prompt, column)
    raise _refusal()


def _recorded(prompt, column):
    try:
        return sub_calls.answer(
            prompt, {_INSTRUCTION: (_FIRST, lambda text: _GIVEN[text][column])}, _WORDINGS[column]
        )
    except (ConfigError, KeyError):
        raise _refusal() from None


def _refusal():
    return ConfigError(
        "The recording has only this lesson's questions, its instruction and its two codebooks. "
        f"For others, take model=recording out of the call, and set a model.\n{sub_calls.SWITCH}"
    )


recording = Scripted(_reply)
recording.info = replace(
    recording.info,
    caveat="Scripted replies: a model-written codebook, and a recording of a real classifier's answers.",
)
