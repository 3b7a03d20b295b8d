"""Makes counting tasks in the style of Oolong from any file of labelled texts."""

from __future__ import annotations

import random
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from datetime import date, timedelta
from pathlib import Path
from typing import NamedTuple

from ..errors import ConfigError, whole_number
from ..inputs import files, tables
from .oolong_rules import COMPARISON, LABEL, NUMERIC, Synth
from .tasks import Lengths, Suite, Task, parse_lengths

_MOST_LABELS = 50
_TREC = {
    "ABBR": "abbreviation",
    "DESC": "description and abstract concept",
    "ENTY": "entity",
    "HUM": "human being",
    "LOC": "location",
    "NUM": "numeric value",
}


class _Instance(NamedTuple):
    line: str
    label: str
    user: int


def counting(
    file: str | Path,
    *,
    lengths: Lengths = "8K,32K,128K",
    count: int = 5,
    seed: int = 0,
    text_column: str = "text",
    label_column: str = "label",
) -> Suite:
    """Questions about how often labels occur among unlabelled texts. This is not the official Oolong.

    `file` is a table or JSONL with the two columns, or has a label and a text on each line, as TREC does.
    There are `count` tasks at each length in characters.
    """
    path, sizes, count = Path(file), parse_lengths(lengths), whole_number("count", count, 1)
    texts = read_labelled(path, text_column, label_column)
    tasks = [_task(texts, size, number, seed) for number in range(1, count + 1) for size in sizes]
    options = {"file": path.name, "lengths": sizes, "count": count, "seed": seed}
    options |= {"text_column": text_column, "label_column": label_column}
    caveat = f"Counting tasks made from {path.name} in the style of Oolong: not the official benchmark."
    return Suite("counting", tasks, options, caveat=caveat)


def read_labelled(path: Path, text_column: str, label_column: str) -> dict[str, list[str]]:
    """The texts of each label. Labels that differ only in case or a final stop count as one."""
    spelled: dict[str, str] = {}
    texts: dict[str, list[str]] = {}
    for row in _rows(path, [label_column, text_column]):
        label = " ".join(row.text(label_column).split()).removeprefix("__label__")
        label = _TREC.get(label.partition(":")[0], label) if ":" in label else label
        if odd := re.search(r"[:*\[\]]", label):
            raise row.error(f"Oolong's scoring cannot read {odd[0]!r} in the label {label!r}. Rename it")
        label = spelled.setdefault(unicodedata.normalize("NFKC", label).casefold().rstrip("."), label)
        if len(spelled) > _MOST_LABELS:
            raise row.error(
                f"{label!r} makes more than {_MOST_LABELS} labels. Put the label first on each line, "
                "or give the file a header and name the label's column"
            )
        texts.setdefault(label, []).append(" ".join(row.text(text_column).split()))
    if len(texts) < 2:
        raise ConfigError(f"Counting needs two labels or more, and {path} has {len(texts)}.")
    return dict(sorted(texts.items()))


def _rows(path: Path, columns: list[str]) -> Iterable[tables.Row]:
    """A text file whose first line names no column has a label and then a text on each line."""
    if path.suffix.lower() in (".csv", ".xlsx", ".xlsm", ".parquet", ".json", ".jsonl", ".ndjson"):
        return tables.read(path, columns).rows
    text = files.read_text(path)
    first = text.lstrip().partition("\n")[0].casefold()
    names = {cell.strip(' "') for cell in re.split("[\t,;|]", first)}
    if first.startswith(("{", "[{")) or names & {"text", "label", *map(str.casefold, columns)}:
        return tables.read(path, columns).rows
    rows = []
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if cells := line.split("\t" if "\t" in line else None, 1):
            rows.append(tables.Row(f"{path}, line {number}", dict(zip(columns, cells, strict=False))))
    return rows


def _task(texts: dict[str, list[str]], length: int, number: int, seed: int) -> Task:
    rng, labels = random.Random(f"counting {seed} {length} {number}"), list(texts)
    preamble = (
        "Each line below has a date, a user and an instance. Every instance has exactly one of these labels, "
        f"which is not shown: {', '.join(map(repr, labels))}.\n\n"
    )
    asked = None
    while asked is None:  # A tie has no one answer, so the instances are drawn again.
        instances = _draw(texts, length - len(preamble), rng)
        asked = _ask(number, instances, labels, rng)
    question, answer, answer_type = asked
    context = preamble + "".join(each.line for each in instances)
    scorer = Synth(question, answer_type)
    return Task(f"{length}-{number}", question, context, repr([answer]), scorer=scorer, length=length)


def _draw(texts: dict[str, list[str]], chars: int, rng: random.Random) -> list[_Instance]:
    """Instances that fill `chars`. Labels get random weights, so their shares in the file give no answer away."""
    labels, weights = list(texts), [rng.uniform(0.1, 1) for _ in texts]
    users = [rng.randrange(10_000, 100_000) for _ in range(8)]
    unused: dict[str, list[str]] = {label: [] for label in labels}
    instances: list[_Instance] = []
    while chars > 0 or len(instances) < 2 * len(labels):
        label, user = rng.choices(labels, weights)[0], rng.choice(users)
        unused[label] = unused[label] or rng.sample(texts[label], len(texts[label]))
        day = date(2023, 1, 1) + timedelta(rng.randrange(730))
        line = f"Date: {day} || User: {user} || Instance: {unused[label].pop()}\n"
        instances.append(_Instance(line, label, user))
        chars -= len(line)
    return instances


def _ask(
    number: int, instances: list[_Instance], labels: list[str], rng: random.Random
) -> tuple[str, str | int, str] | None:
    """A question, its answer and the type of that. Five kinds take turns."""
    counts = Counter(each.label for each in instances)
    one, other = rng.sample(labels, 2)
    as_number = "Give your final answer in the form 'Answer: number'."
    match number % 5:
        case 1:
            return f"How many instances have the label '{one}'? {as_number}", counts[one], NUMERIC
        case 3:
            choices = ("same frequency as", "more common than", "less common than")
            question = (
                f"Is the label '{one}' more common, less common, or the same frequency as '{other}'? "
                f"Give your final answer in the form 'Answer: {one} is [X] {other}', "
                f"where [X] is one of {choices}."
            )
            sign = (counts[one] > counts[other]) - (counts[one] < counts[other])
            return question, choices[sign], COMPARISON
        case 4:
            user = rng.choice(instances).user
            found = sum(each.user == user and each.label == one for each in instances)
            return f"How many instances of user {user} have the label '{one}'? {as_number}", found, NUMERIC
    most = number % 5 == 2
    first, second, *_ = sorted(labels, key=counts.__getitem__, reverse=most)
    question = (
        f"Which label is the {'most' if most else 'least'} common? Give your final answer in the form "
        f"'Label: answer', where answer is one of: {', '.join(labels)}."
    )
    return None if counts[first] == counts[second] else (question, first, LABEL)
