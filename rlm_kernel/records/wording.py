"""Words how a call for one item asks for its type."""

from __future__ import annotations

from dataclasses import dataclass

from ..answers import schemas
from ..answers.returns import ReturnType
from ..models.model import ModelInfo

_YES_OR_NO = ("Yes", "No")


@dataclass(frozen=True)
class Form:
    """The reply that a call asks for. `choices` lists every such reply, if it is to be a bare word."""

    instruction: str = ""
    choices: tuple[str, ...] = ()

    @property
    def is_yes_or_no(self) -> bool:
        return self.choices == _YES_OR_NO

    def prompt(self, text: str) -> str:
        gap = " " if self.is_yes_or_no else "\n\n"
        return f"{text}{gap}{self.instruction}" if self.instruction else text


def form(wanted: ReturnType | None, model: ModelInfo) -> Form:
    if wanted is None or wanted.shown is None:
        return Form()
    if model.compact and wanted.shown == {"type": "boolean"}:
        return Form("Answer yes or no.", _YES_OR_NO)  # A schema means nothing to it.
    # Other labels stay in JSON: held to a bare one, a small model picks the wrong one far more often.
    return Form(schemas.instruction(wanted.shown))
