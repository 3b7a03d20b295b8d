"""Refuses a document that is too large, before it takes time or memory."""

from pathlib import Path

from ...errors import ConfigError

MOST_BYTES = 500_000_000
MOST_CHARACTERS = 100_000_000


def check(path: Path, count: int, most: int, what: str) -> None:
    if count > most:
        raise ConfigError(
            f"Cannot read {path}: it has {count:,} {what}, and the limit is {most:,}. Split it."
        )


def check_characters(path: Path, count: int) -> None:
    check(path, count, MOST_CHARACTERS, "characters or more")
