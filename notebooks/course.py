"""The lessons' sample data, and the choice between the learner's model and the scripted stand-in.

The tickets in tickets.csv are model-written, and their topics in labels.csv are model-labelled.
"""

import csv
import os
from pathlib import Path

from stand_in import by_rule as by_rule
from stand_in import reply

from rlm_kernel import Scripted, rlm

HERE = Path(__file__).parent


def tickets():
    """Sixty support tickets of an invented kitchen shop, each a dict of id, date and text."""
    return _rows("tickets.csv")


def labels():
    """The topic that each ticket was written to have, in the same order."""
    return [row["topic"] for row in _rows("labels.csv")]


def _rows(name):
    with open(HERE / name, encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def unused(name):
    """`name`, with a number if it is taken. The learner may have run or edited the file of an earlier pass."""
    first = path = Path(name)
    number = 1
    while path.exists():
        number += 1
        path = first.with_stem(f"{first.stem}_{number}")
    return path


def start(lesson=None):
    """Put the stand-in in place, unless the learner has set a model or a provider's key.

    Several lessons ask the same question of the same tickets, so each keeps the learner's labels apart.
    """
    if lesson:
        rlm.configure(labels_dir=HERE / "rlm-labels" / f"lesson-{lesson}")
    if _model() is None:
        rlm.configure(model=Scripted(reply, history=True))
    who()


def who():
    """Say what is answering."""
    if isinstance(model := _model(), Scripted):
        print("Scripted stand-in: fixed replies and keyword rules, not a model. The code really runs.")
    else:
        print(f"Your model: {model}")


def _model():
    settings = rlm.configure()
    keys = [f"{provider}_API_KEY" for provider in ("OPENROUTER", "ANTHROPIC", "OPENAI", "GEMINI", "GOOGLE")]
    found = [name for name in keys if os.environ.get(name)]
    if (file := settings["api_key_file"]) and file.expanduser().is_file():
        found.append(file)
    return settings["model"] or (f"the default for the key in {found[0]}" if found else None)
