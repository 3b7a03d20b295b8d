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
_ALONE = re.compile(r"(.*)\n\n(.*)\n\n(The labels mean:\n.*\n)?Answer with exactly one of: (.*)", re.DOTALL)


def refusal(why):
    return ConfigError(f"The scripted stand-in is no model, and {why}\n{SWITCH}")


def answer(prompt, labellers, defined=None):
    """`labellers` maps an instruction to its labels, and to a function that gives a record's label.

    The prompt must define the labels as `defined` does, or else not at all.
    """
    if definitions(prompt) != (defined or {}):
        raise refusal("it cannot follow a codebook's definitions.")
    if pack := _PACK.fullmatch(prompt):
        label = _labeller(labellers, pack[1], json.loads(pack[2]).get("enum", ()))
        records = (line.split(" ", 1) for line in pack[3].split("\n"))
        return "\n".join(f"{id} {label(str(json.loads(record)))}" for id, record in records)
    instruction, record, _, labels = alone.groups() if (alone := _ALONE.fullmatch(prompt)) else [""] * 4
    return _labeller(labellers, instruction, labels.split(", "))(record)


def definitions(prompt):
    """The labels of the codebook in a prompt, each with its definition."""
    text = ""
    if pack := _PACK.fullmatch(prompt):
        text = json.loads(pack[2]).get("description", "")
    elif alone := _ALONE.fullmatch(prompt):
        text = alone[3] or ""
    return dict(re.findall(r"^- (.*?): (.*)", text, re.MULTILINE))


def _labeller(labellers, instruction, asked_for):
    labels, label = labellers.get(instruction, ((), None))
    if label is None or set(asked_for) != set(labels):
        raise refusal("it knows only the lessons' own instructions and labels, word for word.")
    return label
