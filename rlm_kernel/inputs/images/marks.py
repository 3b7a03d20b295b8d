"""The text that stands for an image, and the tokens that a model takes for one."""

from __future__ import annotations

import math
import re
from collections.abc import Container

SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".gif")
ID = re.compile(r"[0-9a-f]{24}")
MARK = re.compile(rf"<image (\d{{1,4}})x(\d{{1,4}}) ({ID.pattern})>")
MOST_IN_A_CALL, MOST_BYTES_IN_A_CALL = 100, 14_000_000  # Claude's limit, and Gemini's 20 MB before base64.
_MOST_FOR_A_SMALL_ONE = 4000  # Tokens. Gemini cuts a narrow image into many tiles.


def mark(id: str, size: tuple[int, int]) -> str:
    return f"<image {size[0]}x{size[1]} {id}>"


def ids(text: str) -> list[str]:
    return [found[3] for found in MARK.finditer(text)]


def tokens(text: str, attached: Container[str], model: str, *, worst: bool = False) -> int:
    """What the attached images in a text add to it, by the providers' own formulas. `worst` is for a budget."""
    if not attached:
        return 0
    found = (each for each in MARK.finditer(text) if each[3] in attached)
    usual = (_tokens(int(each[1]), int(each[2]), model) for each in found)
    return sum(max(2 * count, _MOST_FOR_A_SMALL_ONE) if worst else count for count in usual)


def _tokens(width: int, height: int, model: str) -> int:
    if "gpt-4o-mini" in model:
        scale = min(768 / max(min(width, height), 1), 1)
        return 2833 + 5667 * math.ceil(width * scale / 512) * math.ceil(height * scale / 512)
    return 1120 if "gemini" in model else math.ceil(width * height / 750)
