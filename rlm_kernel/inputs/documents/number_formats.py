"""Writes a cell's number unrounded, with the unit that its Excel format gives it."""

from __future__ import annotations

import re
import unicodedata
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

# The parts of a number format: [$€-407], "kg", [Red], _) or *- for spacing, and single characters.
_FORMAT_PART = re.compile(r'\[\$([^\]-]*)[^\]]*\]|"([^"]*)"|\[[^\]]*\]|[_*].|\\(.)|(General|.)')


class _Unit(NamedTuple):
    """The text that a section of a format puts before and after a number, and how it shows the number."""

    before: str
    after: str
    is_percentage: bool
    has_digits: bool


def in_its_unit(number: float, number_format: str) -> str:
    if number_format == "General":
        return str(number)
    if re.fullmatch(r"0[-0\\]*0", number_format) and isinstance(number, int):
        return str(number).zfill(number_format.count("0"))  # A postcode or an account number.
    if re.search(r"\[[<>=]", number_format):  # Its words depend on a condition.
        return str(number)
    first, *_ = units = _units(number_format)
    section = 2 if number == 0 else int(number < 0)
    own = units[section] if section < len(units) else first
    if not own.has_digits and any(map(str.isalpha, own.before)):
        return f"{number} [shown as {own.before}]"
    # Other words, as Cr beside Dr, may stand for the sign. A currency holds for the sections that leave it out.
    is_money = "[$" in number_format or "Sc" in map(unicodedata.category, first.before + first.after)
    if (own.before, own.after) != (first.before, first.after) and (own.before or own.after or not is_money):
        first = _Unit("", "", first.is_percentage, True)
    before, after, is_percentage, _ = first
    digits = f"{Decimal(str(number)).scaleb(2):f}%" if is_percentage else str(number)
    sign = "-" if number < 0 else ""
    return f"{sign}{before}{digits.removeprefix('-')} {after}".rstrip()


@lru_cache(1024)
def _units(number_format: str) -> list[_Unit]:
    """For each section of a format: that of positive numbers, that of negative ones, and so on."""
    sections: list[list[tuple[str, ...]]] = [[]]
    for part in _FORMAT_PART.findall(number_format):
        if part[3] == ";":
            sections.append([])
        else:
            sections[-1].append(part)
    return list(map(_unit, sections))


def _unit(section: list[tuple[str, ...]]) -> _Unit:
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
    return _Unit(before.strip(" (-"), after.strip(" )-"), "%" in bare, bool(re.search("[0#?]|General", bare)))
