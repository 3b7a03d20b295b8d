"""Builds HTML in which every string is text, unless this module made it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from html import escape
from itertools import groupby

from pygments.lexers.python import PythonLexer
from pygments.token import Token

from ...support.resources import resource_folder
from ..format import Code, printable


class Html(str):
    """Markup that this package made. Any other `str` is escaped.

    This is not `markupsafe.Markup`, because a query or an answer can be one, and must still show as text.
    """


Content = str | Iterable["Content"] | None
TextRange = tuple[int, int]  # Where a part of a text starts and ends.

_RIGHT_TO_LEFT = re.compile(
    r"[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\U00010800-\U00010fff\U0001e800-\U0001efff]"
)
_LEXER = PythonLexer(stripnl=False, ensurenl=False)
_COLOURS = (
    (Token.Comment, "comment"),
    (Token.String, "string"),
    (Token.Number, "number"),
    (Token.Keyword, "keyword"),
    (Token.Operator.Word, "keyword"),
    (Token.Operator, "operator"),
    (Token.Name.Builtin, "builtin"),
    (Token.Name.Function, "def"),
    (Token.Name.Class, "def"),
)


def join(content: Content) -> Html:
    if isinstance(content, Html):
        return content
    if isinstance(content, Code):
        return tag("code.runnable", content[:])
    if isinstance(content, str):
        return Html(escape(printable(content), quote=False))
    return Html("".join(map(join, content or ())))


def tag(selector: str, /, *content: Content, **attributes: object) -> Html:
    """`tag("p.note", text, data_key=1)` is `<p class="rlm-note" data-key="1">`. False or None omits one."""
    name, *classes = selector.split(".")
    attributes["class"] = " ".join(f"rlm-{each}" for each in classes) or None
    if name in ("summary", "input", "select"):
        attributes["data-lm-suppress-shortcuts"] = True  # Or JupyterLab takes Enter and the arrow keys.
    written = "".join(
        f' {key.replace("_", "-")}="{"" if value is True else escape(printable(str(value)))}"'
        for key, value in attributes.items()
        if value is not None and value is not False
    )
    if name in ("input", "img"):
        return Html(f"<{name}{written}>")
    inside: str = join(content)
    if name in ("pre", "textarea") and inside.startswith("\n"):
        inside = f"\n{inside}"  # A parser drops the first line break of these.
    return Html(f"<{name}{written}>{inside}</{name}>")


def spaced(*content: Content) -> Html:
    """Join with spaces, which keep the parts apart when an untrusted notebook strips the styles."""
    return Html(" ".join(filter(None, map(join, content))))


def fold(selector: str, summary: Content, *content: Content, **attributes: object) -> Html:
    return tag(f"details.{selector}", tag("summary", summary), *content, **attributes)


def button(label: str, action: str, selector: str = "button", **attributes: object) -> Html:
    return tag(selector, label, type="button", data_action=action, **attributes)


def badge(text: str, tone: str = "plain") -> Html:
    return tag(f"span.badge.{tone}", text)


def text_box(label: str, kind: str = "text", selector: str = "input.entry", **attributes: object) -> Html:
    return tag(selector, type=kind, placeholder=label, aria_label=label, **attributes)


def faint(text: str | None) -> Html | None:
    """A paragraph of secondary text, or nothing if there is no text."""
    return tag("p.faint", text) if text else None


def passing(text: str) -> Html | None:
    """Text that holds only while the kernel lives. The widget hides its class once the kernel is gone."""
    return tag("span.passing", text) if text else None


def block(text: str, selector: str = "pre.text") -> Html:
    return tag(selector, text.rstrip("\n"))


def marked(text: str, stretches: Iterable[TextRange]) -> Html:
    parts: list[Content] = []
    at = 0
    for start, end in stretches:
        if start >= at:
            parts += [text[at:start], tag("mark", text[start:end])]
            at = end
    return join([parts, text[at:]])


def isolated(text: str, data: object, stretches: Sequence[TextRange] = ()) -> Html:
    """As `marked`, for the text of `data`. Each of its fields runs in the direction of its own script."""
    if not _RIGHT_TO_LEFT.search(text):
        return marked(text, stretches)

    def part(start: int, end: int) -> Html:
        inside = ((max(first, start) - start, min(last, end) - start) for first, last in stretches)
        return marked(text[start:end], (each for each in inside if each[0] < each[1]))

    names = "|".join(re.escape(str(name)) for name in data) if isinstance(data, dict) else ""
    parts: list[Content] = []
    at = 0
    if names:
        for name in re.finditer(rf"(?:^| · |\n)(?:{names}): ", text):
            parts += [tag("bdi", part(at, name.start())), part(*name.span())]
            at = name.end()
    return tag("span", parts, tag("bdi", part(at, len(text))), dir="ltr" if names else None)


@lru_cache(maxsize=128)
def highlight(code: str) -> Html:
    pieces = (
        (next((colour for kind, colour in _COLOURS if token in kind), ""), text)
        for token, text in _LEXER.get_tokens(code)
    )
    runs = ((colour, "".join(text for _, text in run)) for colour, run in groupby(pieces, lambda p: p[0]))
    return tag("pre", (tag(f"span.{colour}", text) if colour else text for colour, text in runs))


def framed(body: str, *styles: str) -> str:
    # The classes keep MathJax, in both its versions, from reading dollar signs as formulas.
    root = '<div class="rlm tex2jax_ignore mathjax_ignore">'
    return f"<style>{style('frame', *styles)}</style>{root}{body}</div>"


@cache
def style(*names: str) -> str:
    text = "".join((resource_folder("widgets") / f"{name}.css").read_text("utf-8") for name in names)
    return re.sub(r"\s*\n\s*", " ", re.sub(r"(?s)/\*.*?\*/", "", text))
