"""`Codebook`: labels with their definitions, as a type for `returns` and as a file."""

from __future__ import annotations

import json
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Optional

from ..errors import ConfigError
from ..support.drafts import replacing
from ..support.text import digest
from .schemas import DEFINITIONS

_FORM = '{"multiple": false, "labels": {"LABEL": "DEFINITION", ...}}'


class Codebook(Mapping[str, str]):
    """Labels with definitions, which the model and the reviewer both see. Pass it as `returns`.

    An answer is one label, or with `multiple` a list of them. It reads like a dict, and may be a field's type.

    >>> topics = Codebook({"refund": "Wants money back, even if it is late.", "other": "Anything else."})
    >>> llm_map("What is this ticket about?", df.text, returns=topics)
    """

    def __init__(self, definitions: Mapping[str, str], multiple: bool = False) -> None:
        if not isinstance(definitions, Mapping) or not definitions:
            raise ConfigError("A Codebook takes a dict with at least one label: {label: definition}.")
        for label, definition in definitions.items():
            if not isinstance(label, str) or not label.strip():
                raise ConfigError(f"A Codebook's label must be a str that is not blank, not {label!r}.")
            if not isinstance(definition, str):
                raise ConfigError(f"The definition of {label!r} must be a str, not {definition!r}.")
        if not isinstance(multiple, bool):
            raise ConfigError(f"multiple must be True or False, not {multiple!r}.")
        # The repr of a subclass of str, such as NumPy's, could not be pasted.
        self._definitions = {str.__str__(label): str.__str__(text) for label, text in definitions.items()}
        self.multiple = multiple

    def __getitem__(self, label: str) -> str:
        return self._definitions[label]

    def __iter__(self) -> Iterator[str]:
        return iter(self._definitions)

    def __len__(self) -> int:
        return len(self._definitions)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Codebook) and other.multiple != self.multiple:
            return False
        return super().__eq__(other)

    def __hash__(self) -> int:
        return hash(frozenset(self.items()))

    def __repr__(self) -> str:
        lines = "".join(f"    {label!r}: {definition!r},\n" for label, definition in self.items())
        return f"Codebook({{\n{lines}}}{', multiple=True' if self.multiple else ''})"

    def __get_pydantic_core_schema__(self, _: Any, handler: Any) -> Any:
        """To pydantic it is a `Literal` whose JSON Schema is marked with the definitions."""
        from pydantic import WithJsonSchema

        schema = {"enum": list(self), "type": "string", DEFINITIONS: list(self.values())}
        literal: Any = Literal
        label: Any = Annotated[literal[tuple(self)], WithJsonSchema(schema)]
        return handler.generate_schema(list[label] if self.multiple else label)

    def __or__(self, other: None) -> Any:
        """`book | None`, for an answer that may be missing."""
        return Optional[self] if other is None else NotImplemented  # noqa: UP045

    def save(self, path: str | Path) -> None:
        """Write it as JSON, with a line for each label. Another codebook that was there is kept as a `.bak` file."""
        path = Path(path).expanduser().resolve()
        data = {"multiple": self.multiple, "labels": self._definitions}
        text = json.dumps(data, ensure_ascii=False, indent=2) + "\n"
        try:
            old = Codebook.load(path) if path.exists() and path.stat().st_size else None
        except ConfigError as error:
            raise ConfigError(f"Nothing was saved, as that would overwrite other data. {error}") from None
        if repr(old) == repr(self):
            return
        if old is not None and old != self:  # Running a cell again must not undo someone's edits for good.
            backup = path.with_name(f"{path.name}.{digest(repr(old))[:8]}.bak")
            backup.write_bytes(path.read_bytes())
            print(f"{path.name} held another codebook, which is now {backup.name}.", file=sys.stderr)
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft:
            # Half of an emoji has no UTF-8, and Python's escape for it is JSON's too.
            draft.write_bytes(text.encode("utf-8", "backslashreplace"))

    @staticmethod
    def load(path: str | Path) -> Codebook:
        """Read a file that `save` wrote, and that people may have edited since."""
        from ..inputs.files import read_text

        text = read_text(Path(path).expanduser())
        try:
            data = json.loads(text, object_pairs_hook=_without_repeats)
            if not isinstance(data, dict) or data.keys() - {"multiple"} != {"labels"}:
                raise ConfigError(f"It must have the form {_FORM}.")
            return Codebook(data["labels"], data.get("multiple", False))
        except (json.JSONDecodeError, ConfigError) as error:
            raise ConfigError(f"{path} cannot be read as a codebook's JSON. {error}") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for name, count in Counter(name for name, _ in pairs).items():
        if count > 1:
            raise ConfigError(f"It has {name!r} more than once. Keep one.")
    return dict(pairs)
