"""Writes untrusted text into Markdown cells so that no renderer finds HTML, links, images or math in it.

Renderers disagree on where code spans and fences end, so code is written as HTML. An HTML escaper such as
markupsafe would not do, because it leaves the syntax of Markdown and MathJax active.
"""

from __future__ import annotations

import re

from ..events import TablePreview

_ENTITIES = {ord(char): f"&#{ord(char)};" for char in "&<[]`~@\r"}
# MathJax reads the rendered page, but never pairs delimiters across elements.
_ENTITIES |= {ord(char): f"<span>&#{ord(char)};</span>" for char in "$\\"}
_LITERAL = _ENTITIES | {ord(char): f"&#{ord(char)};" for char in '>*_|#"\n'}
_CODE = re.compile(
    r"^[ \t]*(`{3,}|~{3,})[^\n`]*\n(.*?)(?:\n[ \t]*\1[`~]*[ \t]*$|\Z)|`([^`\n]+)`", re.M | re.S
)


def literal(text: str) -> str:
    """Text that shows exactly as it is, on one line of Markdown or inside HTML."""
    return text.translate(_LITERAL)


def block(text: str) -> str:
    return f"<pre><code>{literal(text)}</code></pre>"


def prose(text: str) -> str:
    """A model's text with its emphasis, lists, headings and code, and nothing else of Markdown."""
    pieces, at = [], 0
    for code in _CODE.finditer(text):
        shown = f"<code>{literal(code[3])}</code>" if code[3] else f"\n{block(code[2])}\n"
        pieces += [text[at : code.start()].translate(_ENTITIES), shown]
        at = code.end()
    return re.sub(r"(?m)^(\t| {4})[ \t]*", "   ", "".join([*pieces, text[at:].translate(_ENTITIES)])).strip()


def folded(summary: str, body: str) -> str:
    """A collapsed section. Both arguments are HTML with no blank line."""
    return f"<details><summary>{summary}</summary><blockquote>{body}</blockquote></details>"


def rows(columns: list[str], cells: list[list[str]]) -> str:
    def row(texts: list[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{literal(str(text))}</{tag}>" for text in texts) + "</tr>"

    body = "".join(row(texts, "td") for texts in cells)
    return f"<table><thead>{row(columns, 'th')}</thead><tbody>{body}</tbody></table>"


def table(shown: TablePreview) -> str:
    whole = shown["shape"] in ([], [len(shown["rows"]), len(shown["columns"]) - 1])
    shape = literal(" x ".join(map(str, shown["shape"])))
    size = "" if whole else f"<p>The start of a table of {shape}</p>"
    return rows(shown["columns"], shown["rows"]) + size
