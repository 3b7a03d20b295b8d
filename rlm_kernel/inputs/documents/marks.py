"""Writes formatting that changes the meaning of text, in the same way for every kind of document."""

import re


def struck(text: str) -> str:
    return f"[struck out: {text}]" if text.strip() else text


def raised(text: str) -> str:
    """Mark a superscript with ^, or 10^6 would read as 106. The ending of 1st, or a sign such as ®, needs no mark."""
    words = text.strip()
    if words in ("st", "nd", "rd", "th") or not any(map(str.isalnum, words)):
        return text
    return text.replace(words, f"^{words}" if re.fullmatch(r"[-\u2212\u2013]?\w+", words) else f"^({words})")
