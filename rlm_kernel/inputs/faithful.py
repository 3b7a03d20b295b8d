"""What a model is sent for a value that is no plain data: all of its content, or nothing."""

from __future__ import annotations

from collections.abc import Mapping
from enum import Enum
from pathlib import Path, PurePath
from typing import Any

from .. import values
from ..support.credentials import is_credentials_file
from . import files

NOT_SENT = "The record {}, so it was not sent. Pass its text, or a dict of its fields."
# Other than data, only these are known to show all that they hold. Most objects show a name or a summary.
_WHOLE_AS_REPR = (("builtins", "range"), ("pandas", "Period"), ("pandas", "Interval"))
_WHOLE_AS_STR = (
    ("collections", "UserString"),
    ("numbers", "Number"),
    ("bs4", "Tag"),
    ("spacy.tokens", "Doc"),
    ("spacy.tokens", "Span"),
    ("spacy.tokens", "Token"),
)


class Unreadable(Exception):
    """An item has no faithful text. The message is that of its `Failure`."""


def content(value: Any) -> Any:
    """What to send in place of `value`. Raises `Unreadable` if nothing is known to say it all."""
    if isinstance(value, Mapping):  # Two of its keys are the same as text.
        return dict(zip(values.jsonable(dict.fromkeys(value)), value.values(), strict=True))
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return value._asdict()
    if isinstance(value, Enum):
        return value.value if isinstance(value.value, str) else value.name
    if isinstance(value, values.loaded("email.message", "Message")):
        return _email_text(value)
    if isinstance(value, PurePath):
        raise Unreadable(f"{value} names no file, so it was not sent. To send a name, pass str(path).")
    for write, kinds in ((repr, _WHOLE_AS_REPR), (str, _WHOLE_AS_STR)):
        if any(isinstance(value, values.loaded(*kind)) for kind in kinds):
            return write(value)
    if isinstance(value, bytes | bytearray | memoryview):
        raise Unreadable(NOT_SENT.format("is or holds raw bytes"))
    raise Unreadable(NOT_SENT.format(f"is or holds a {type(value).__name__}, whose content is not known"))


def _email_text(message: Any) -> str:
    """Its headers and all of its parts, decoded. Its `str` may hold them as base64."""
    from email.policy import default

    headers = "".join(
        f"{name}: {default.header_fetch_parse(name, raw)}\n" for name, raw in message.raw_items()
    )
    body = message.get_payload() or ""
    if message.is_multipart():
        body = "\n".join(map(_email_text, body))
    elif message.get_content_maintype() != "text":
        raise Unreadable(NOT_SENT.format(f"is an email with a part of type {message.get_content_type()}"))
    elif body.isascii() or "\ufffd" in body:  # Any other is decoded already.
        try:
            body = (message.get_payload(decode=True) or b"").decode(message.get_content_charset("utf-8"))
        except (LookupError, UnicodeError):
            raise Unreadable(NOT_SENT.format("is an email that is not in the charset it names")) from None
    return f"{headers}\n{body}"


def file_text(path: Path) -> str:
    """The text of a file or document. Credentials get into a list of paths by accident, as from a glob."""
    if is_credentials_file(path):
        raise Unreadable(f"{path} holds credentials, so it was not sent. If you mean to, pass its text.")
    if isinstance(text := files.read(path), Path):
        raise Unreadable(f"{path} is not text, or is too large, so it was not sent.")
    return text
