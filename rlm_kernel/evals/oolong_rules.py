"""Scores replies by the rules of Oolong's official evaluator, and puts returned values in the form it reads.

The rules are those of abertsch72/oolong at adbf1cb. Their quirks are kept, so that scores can be compared.
"""

from __future__ import annotations

import ast
import re
import warnings
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from .. import values

NUMERIC, DATE, LABEL, COMPARISON = (
    f"ANSWER_TYPE.{name}" for name in ("NUMERIC", "DATE", "LABEL", "COMPARISON")
)
_PHRASES = ("more common", "less common", "same frequency")
_BARE_PHRASE = re.compile(rf"(the )?({'|'.join(_PHRASES)})( than| as)?")
_FORM = re.compile(r"in the form '((\w+): .*?)'(?:[,. ]|$)")
_SHORT = 20


def synth_gold(answer: str) -> Any:
    """The gold in the `answer` column of Oolong-synth, which holds a Python list. Raises `ValueError`."""
    if "datetime" in answer:
        return datetime.strptime(answer, "[datetime.date(%Y, %m, %d)]")
    try:
        golds = ast.literal_eval(answer)
    except (SyntaxError, ValueError):
        golds = None
    if not isinstance(golds, list) or not golds:
        raise ValueError("it is not a list such as ['spam'] or [5]")
    return golds[0]


def score_synth_reply(reply: str, answer: str, answer_type: str) -> float:
    gold, said = synth_gold(answer), _synth_candidate(reply)
    if said == str(gold):
        return 1.0
    if said in _PHRASES:
        return float(said in str(gold))
    try:
        if answer_type == NUMERIC:
            return _nearness(int(said), int(gold))
        if answer_type == DATE:
            from dateutil.parser import parse

            with warnings.catch_warnings(action="ignore"):  # It warns of any word that could be a time zone.
                return float(parse(said) == gold)
    except (ValueError, ArithmeticError):
        pass
    return 0.0


def _synth_candidate(reply: str) -> str:
    if ":" not in reply:
        return reply if len(reply) < _SHORT else "".join(reply.split()[-1:])
    said = re.sub(r"[*\[\]]", "", reply.rpartition(":")[2].strip())
    return said if len(said) < _SHORT else next((phrase for phrase in _PHRASES if phrase in said), said)


def score_real_reply(reply: str, answer: str) -> float:
    boxed = re.search(r"\\boxed\{\\text\{([^}]*)\}\}", reply) or re.search(r"\\boxed\{+([^}]*)\}", reply)
    match _real_value(boxed[1]) if boxed else reply, _real_value(answer):
        case int(said), int(gold):
            return _nearness(said, gold)
        case str(text), str(wanted):
            return float(text.strip().lower() == wanted.strip().lower())
        case list(items), list(golds) if golds:
            return len(set(items) & set(golds)) / len(golds)
    return 0.0


def _real_value(text: str) -> int | str | list[str]:
    try:
        return int(text)
    except ValueError:
        return [item.strip() for item in text.split(",") if item.strip()] if "," in text else text


def _nearness(said: int, gold: int) -> float:
    return 0.75 ** min(abs(said - gold), 10_000)  # A power too large for a float would raise.


def _written(value: Any) -> str:
    """A value as a person would write it in an answer."""
    value = values.jsonable(value)
    if isinstance(value, list):
        return ", ".join(map(_written, value))
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return values.as_text(value).strip()


@dataclass(frozen=True)
class Synth:
    """The scorer of one Oolong-synth question."""

    question: str
    answer_type: str

    def __call__(self, answer: Any, expected: str) -> float:
        return score_synth_reply(self.reply(answer), expected, self.answer_type)

    def reply(self, value: Any) -> str:
        """A bare value in the form that the question asks for. Other text stays as it is."""
        text = re.sub(r"^(\d{4}-\d\d-\d\d)[T ]00:00:00$", r"\1", _written(value))
        form, word = found.groups() if (found := _FORM.search(self.question)) else ("", "Answer")
        if "[X]" in form and _BARE_PHRASE.fullmatch(text):
            return form.replace("[X]", text)
        bare = len(text) < _SHORT or text in self.question or any(phrase in text for phrase in _PHRASES)
        return f"{word}: {text}" if bare and ":" not in text else text


def real(answer: Any, expected: Any) -> float:
    """The score of Oolong-real. Its rules read a LaTeX box, so an answer without one is first put in one."""
    text = _written(answer)
    return score_real_reply(text if "\\boxed" in text else f"\\boxed{{{text}}}", _written(expected))
