"""Tells a model's reasoning from its answer, where the server left both in the reply's text."""

from __future__ import annotations

import re

# The opening and the closing tag of each family of models, as patterns.
_TAGS = (
    (r"<think(?:ing)?>", r"</think(?:ing)?>"),
    (r"<thought>", r"</thought>"),
    (r"<reasoning>", r"</reasoning>"),
    (r"<seed:think>", r"</seed:think>"),
    (r"\[THINK\]", r"\[/THINK\]"),
    (r"◁think▷", r"◁/think▷"),
    (r"<\|begin_of_thought\|>", r"<\|end_of_thought\|>"),
    (r"<\|START_THINKING\|>", r"<\|END_THINKING\|>"),
    (r"<\|channel>thought", r"<channel\|>"),
    (r"<\|channel\|>analysis<\|message\|>", r"<\|channel\|>final<\|message\|>"),
)
_OPENS = re.compile("|".join(f"({opening})" for opening, _ in _TAGS), re.IGNORECASE)
_CLOSES = [re.compile(closing, re.IGNORECASE) for _, closing in _TAGS]
_LANDMARK = re.compile(
    rf"(?P<opens>{'|'.join(opening for opening, _ in _TAGS)})"
    rf"|(?P<closes>{'|'.join(closing for _, closing in _TAGS)})"
    r"""|(?P<fence>`{3,}+|~{3,}+)|(?P<quote>"{3}|'{3}|["'#\n])|\\[\\"']""",
    re.IGNORECASE,
)
_MAY_CLOSE = ("<", "[/", "◁")  # One of these is in every closing tag.
_SPACE = re.compile(r"\s*")
_LINE_ENDS = re.compile(r"[ \t\r]*+(?:\n|\Z)")
_RUNS_ON = re.compile(r"\r?\n[a-z]+,? \S")
_SENTENCE_ENDS = (".", "!", "?", "。", "```")
_QUOTES = ("`", "'", '"')


def split(reply: str, *, is_prose: bool = True, prompt: str = "") -> tuple[str, str]:
    """The reasoning that leads a reply, and the rest. Tags further on are part of the answer.

    A closing tag with no opening one may be text. If the answer `is_prose`, rather than code or data, it is text
    in a sentence, and wherever it may have been copied from the `prompt`.
    """
    thoughts: list[str] = []
    at = 0
    while True:
        if opening := _OPENS.match(reply, _after_space(reply, at)):
            start, closing = opening.end(), _closing(reply, opening)
        elif (closing := _unopened(reply, at, is_prose)) and closing[0] not in prompt:
            start = at
        else:
            return "\n".join(thoughts), reply[at:]
        thoughts.append(reply[start : closing.start() if closing else None].strip())
        at = _after_space(reply, closing.end()) if closing else len(reply)


def data_in(reply: str) -> str:
    """A reply that should be data, without what leads up to a closing tag, which there can be no part of it."""
    return reply if reply.lstrip().startswith(("{", "[")) else split(reply, is_prose=False)[1]


def has_tag(text: str) -> bool:
    return any(found.lastgroup in ("opens", "closes") for found in _LANDMARK.finditer(text))


class LaterThoughts:
    """Finds reasoning in the prose between a turn's blocks, whose drafts must not run either."""

    def __init__(self, reply: str) -> None:
        self._reply = reply
        self._never_closed: set[int | None] = set()

    def find(self, start: int, end: int) -> tuple[int, str, int] | None:
        """The first thought that opens in this part of a line: where it starts, its text and where it ends."""
        reply = self._reply
        for opening in _OPENS.finditer(reply, start, end):
            if _is_quoted(opening):
                continue
            if opening.lastindex not in self._never_closed and (closing := _closing(reply, opening)):
                return opening.start(), reply[opening.end() : closing.start()].strip(), closing.end()
            self._never_closed.add(opening.lastindex)
            if _SPACE.fullmatch(reply, start, opening.start()):  # In mid-sentence, it was only mentioned.
                return opening.start(), reply[opening.end() :].strip(), len(reply)
            start = opening.start()
        return None


def _after_space(text: str, at: int) -> int:
    return space.end() if (space := _SPACE.match(text, at)) else at


def _is_quoted(tag: re.Match[str]) -> bool:
    before = tag.string[max(tag.start() - 1, 0) : tag.start()]
    return before in _QUOTES and tag.string.startswith(before, tag.end())


def _closing(reply: str, opening: re.Match[str]) -> re.Match[str] | None:
    """The tag that ends a thought. One in quotes is being talked about, unless it is the last."""
    closing = None
    for closing in _CLOSES[(opening.lastindex or 1) - 1].finditer(reply, opening.end()):
        if not _is_quoted(closing):
            break
    return closing


def _unopened(reply: str, at: int, is_prose: bool) -> re.Match[str] | None:
    """The end of reasoning whose opening tag was in the chat template, and so is not in the reply."""
    if not any(mark in reply for mark in _MAY_CLOSE):
        return None
    fence = quote = ""
    in_block = None  # A closing tag in a block, which counts only if that block turns out never to close.
    for found in _LANDMARK.finditer(reply, at):
        kind, text = found.lastgroup, found[0]
        if kind == "quote":
            quote = _open_quote(quote, text, in_code=bool(fence))
        elif quote and (quote, kind) != ("#", "fence"):
            continue
        elif kind == "fence" and not fence:
            fence = text
        elif kind == "fence" and text.startswith(fence):
            if in_block and not _LINE_ENDS.match(reply, found.end()):
                return in_block
            fence, quote, in_block = "", "", None
        elif kind == "opens" and not fence and not _is_quoted(found):
            return None
        elif kind == "closes" and fence:
            in_block = in_block or (found if _starts_line(found) else None)
        elif kind == "closes" and _ends_a_thought(found) and not (is_prose and _is_in_a_sentence(found)):
            return found
    return in_block


def _open_quote(quote: str, token: str, *, in_code: bool) -> str:
    """The mark of the string or comment that is open after a token. In prose only `"` opens one."""
    if token == "\n":
        return quote if len(quote) == 3 else ""
    if quote:
        return "" if quote != "#" and token.startswith(quote) else quote
    return token if in_code or token == '"' else ""


def _starts_line(found: re.Match[str]) -> bool:
    return found.start() == 0 or found.string[found.start() - 1] == "\n"


def _is_in_a_sentence(tag: re.Match[str]) -> bool:
    """Whether a tag may be part of the text. After a draft in a code block, only if the text runs on across it."""
    reply, before = tag.string, tag.string[max(tag.start() - 40, 0) : tag.start()].rstrip(" \t")
    if not before or before.endswith("\n"):
        return False
    if _LINE_ENDS.match(reply, tag.end()):
        may_be_a_draft = reply.find("```", 0, tag.start()) >= 0 and not _RUNS_ON.match(reply, tag.end())
        return not (before.endswith(_SENTENCE_ENDS) or may_be_a_draft)
    return not before.endswith(_SENTENCE_ENDS) or reply[tag.end()].isspace()


def _ends_a_thought(tag: re.Match[str]) -> bool:
    """Whether a closing tag is meant as one. Set off by a space or by quotes, like a word, it is only mentioned."""
    before = tag.string[max(tag.start() - 40, 0) : tag.start()]
    if before.endswith((" ", "\t")):
        after_a_sentence = before.rstrip(" \t").endswith(("\n", ".", "!", "?", "```"))
        return after_a_sentence and bool(_LINE_ENDS.match(tag.string, tag.end()))
    return before.endswith("```") or not (_is_quoted(tag) or tag.string.startswith("'", tag.end()))
