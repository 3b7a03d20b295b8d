"""Writes a cell's number unrounded, with the unit that its Excel format gives it."""

from __future__ import annotations

import re
import unicodedata
from decimal import Decimal
from functools import lru_cache

# The parts of a number format: [$€-407], "kg", [Red], _) or *- for spacing, and single characters.
_FORMAT_PART = re.compile(r'\[\$([^\]-]*)[^\]]*\]|"([^"]*)"|\[[^\]]*\]|[_*].|\\(.)|(General|.)')


def in_its_unit(number: float, number_format: str) -> str:
    if number_format == "General":
        return str(number)
    if re.fullmatch("00+", number_format) and isinstance(number, int):
        return str(number).zfill(len(number_format))  # A postcode or an account number.
    (before, after, is_percentage), *others = units = _units(number_format)
    # A format may have other words for a negative number, as Dr and Cr, or for one that meets a condition.
    is_money = "[$" in number_format or "Sc" in map(unicodedata.category, before + after)
    same = [units[0], *[("", "", is_percentage)] * is_money]
    if (number < 0 and others and others[0] not in same) or re.search(r"\[[<>=]", number_format):
        return str(number)
    digits = f"{Decimal(str(number)).scaleb(2):f}%" if is_percentage else str(number)
    return f"{'-' * (number < 0)}{before}{digits.removeprefix('-')} {after}".rstrip()


@lru_cache(1024)
def _units(number_format: str) -> list[tuple[str, str, bool]]:
    """For each section of a format: that of positive numbers, that of negative ones, and so on."""
    sections: list[list[tuple[str, ...]]] = [[]]
    for part in _FORMAT_PART.findall(number_format):
        if part[3] == ";":
            sections.append([])
        else:
            sections[-1].append(part)
    return list(map(_unit, sections))


def _unit(section: list[tuple[str, ...]]) -> tuple[str, str, bool]:
    """The text that it puts before and after a number, and whether it is a percentage."""
    before, after, bare = "", "", ""
    for currency, quoted, escaped, plain in section:
        bare += plain
        is_sign = len(plain) == 1 and (
            (plain not in "Ee" and plain.isalpha()) or unicodedata.category(plain) == "Sc"
        )
        literal = currency + quoted + escaped + (plain if is_sign else "")
        if plain in ("0", "#", "?", "General"):
            after = ""  # Text among the digits is layout, as in a phone number.
        elif re.search("[0#?]|General", bare):
            after += literal
        else:
            before += literal
    if re.search("[0#],+(?![0#,])", bare):  # It shows thousands or millions, and its K or M would be false.
        after = "".join(sign for sign in after if unicodedata.category(sign) == "Sc")
    return before.strip(" (-"), after.strip(" )-"), "%" in bare
