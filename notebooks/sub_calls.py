"""Answers the sub-calls of `llm_map` with no model, and refuses those that it was not written for."""

import json
import re

from rlm_kernel import ConfigError

SWITCH = (
    'For the embedded model, run: rlm.configure(model="local")\n'
    "Or, to paste a key: import getpass; "
    'rlm.configure(model="anthropic/claude-sonnet-5-5", api_key=getpass.getpass())'
)

_PACK = re.compile(r"(.*?)\n\nDo this for each record on its own\..*?\nVALUE fits: (.*?)\n\n(.*)", re.DOTALL)
_ALONE = re.compile(r"(.*)\n\n(.*)\n\nAnswer with exactly one of: (.*)", re.DOTALL)


def refusal(why):
    return ConfigError(f"The scripted stand-in is no model, and {why}\n{SWITCH}")


def answer(prompt, labellers):
    """`labellers` maps an instruction to its labels, and to a function that gives a record's label."""
    if pack := _PACK.fullmatch(prompt):
        label = _labeller(labellers, pack[1], json.loads(pack[2]).get("enum", ()))
        records = (line.split(" ", 1) for line in pack[3].split("\n"))
        return "\n".join(f"{id} {label(str(json.loads(record)))}" for id, record in records)
    instruction, record, labels = alone.groups() if (alone := _ALONE.fullmatch(prompt)) else ("", "", "")
    return _labeller(labellers, instruction, labels.split(", "))(record)


def _labeller(labellers, instruction, asked_for):
    labels, label = labellers.get(instruction, ((), None))
    if label is None or set(asked_for) != set(labels):
        raise refusal("it knows only the lessons' own instructions and labels, word for word.")
    return label
