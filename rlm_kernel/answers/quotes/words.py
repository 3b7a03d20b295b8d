"""Tells whether a position lies inside a word or a number, where a quote may not begin or end."""

from __future__ import annotations

import re
import unicodedata
from functools import lru_cache

_NEAR = 24  # Characters that are looked at on each side.
_WITHOUT_SPACES = (
    "CJK",
    "IDEOGRAPHIC",
    "HIRAGANA",
    "KATAKANA",
    "HALFWIDTH",
    "THAI",
    "LAO",
    "KHMER",
    "MYANMAR",
    "TIBETAN",
)
_LOOKALIKES = {
    **dict.fromkeys("\u2010\u2011\u2012\u2212\ufe63\uff0d", "-"),
    **dict.fromkeys("\xa0\u2007\u2009\u202f", " "),
    **dict.fromkeys("\u066b\u066c\uff0e", "."),
    **dict.fromkeys("\xad\u200c\u200d", "a"),  # Invisible, and used inside words.
    **dict.fromkeys("\u3007一二三四五六七八九十百千万萬億亿兆", "万"),
    "\u207b": "½",  # A raised minus.
    "\u2019": "'",
    "\u2044": "/",
}
# These match text in which every digit is 0, every currency $, every Chinese numeral 万, and every
# other letter outside ASCII a.
_UNBROKEN = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(?-i:[A-Z]{3})(?=0)|[a-z0]+(-\n?[a-z0]+)*",  # A320, non-refundable, 2026-01-13, but not EUR640
        r"[0万]+",  # 3万5000
        r"[a-z]'(?!s\b)(?=[a-z])",  # can't, but not Acme's
        r"[-\u2013]\$?\.?0",  # -40, -$40
        r"(?<![a-z0-])[-\u2013]([a-z]{0,2}\$|(?-i:[A-Z]{3}|kr|Rs|Fr)\.?) ?0",  # -€ 40, -USD 40
        r"0( ?\$)?-(?!-)",  # 40,00-
        r"(?<![0.,/])0{1,3} (00?/00?(?![0/])|½)",  # 2 1/2
        r"(?<![a-z.])\.0",  # .5
        r"0+([.':/\u2013]0+|\^\(?[-\u2013]?[a-z0]+)*½*",  # 1.5, 1'500, 12:30, 1/2, 10^-3
        r"0+(,00)*(,000(?!0))+",  # 1,500 and 1,50,000
        r"(?<!0)0{1,3}( 000(?!0))+",  # 12 500
        r"(?<![0,.])0[0.]*,(?!0000-)0+(?!\.?0|,\S)",  # 12,50, but not the cells of 12,50,x
    )
]


def splits_a_word(text: str, at: int) -> bool:
    """Whether `at` lies inside a word or a number. In a script with no spaces, only numbers are known."""
    start = max(at - _NEAR, 0)
    near = "".join(map(_plain, text[start : at + _NEAR]))
    found = (each for pattern in _UNBROKEN for each in pattern.finditer(near))
    return any(each.start() < at - start < each.end() for each in found)


@lru_cache(4096)
def _plain(character: str) -> str:
    if character in _LOOKALIKES:
        return _LOOKALIKES[character]
    category = unicodedata.category(character)
    if category[0] in "LM" and not character.isascii():
        return "?" if unicodedata.name(character, "").startswith((*_WITHOUT_SPACES, "VARIATION")) else "a"
    return {"Nd": "0", "No": "½", "Sc": "$"}.get(category, character)
