"""Takes the blocks to run out of a model's reply."""

from __future__ import annotations

import ast
import re
from bisect import bisect_left
from dataclasses import dataclass, field
from itertools import accumulate

from ...answers import reasoning
from ...models.model import UNSTATED

_PYTHON = ("python", "py", "ipython", "python3")
_OPENS = re.compile(r"([ \t>]*+(?:(?:[-*+]|\d++[.)])[ \t]++)?)(`{3,}+|~{3,}+)[ \t]*+\{?([\w+-]*+)[^`]*+$")
_OPENS_LATE = re.compile(r"(?<![`~])(`{3,4}|~{3,4})(repl|i?python3?|py)(?: python)?[ \t]*$", re.IGNORECASE)
_ON_ONE_LINE = re.compile(r"\s*```(repl)[ \t]+(\S.*?)```\s*$", re.IGNORECASE)
_TOKEN = re.compile(r"""\\.|\"\"\"|'''|["'#]""")

CUT_OFF = (
    "Your reply was cut off at the token limit, so its unfinished part did not run. Write less at a time."
)
_ENDED_EARLY = "Your reply was ended early, so its unfinished part did not run. Write that part again."


@dataclass
class Parsed:
    """A reply split into its parts.

    `prose` is the text before each block and after the last. `notes` tell the model what was dropped.
    """

    blocks: list[str] = field(default_factory=list)
    prose: list[str] = field(default_factory=lambda: [""])
    notes: list[str] = field(default_factory=list)
    reasoning: str = ""
    text: str = ""  # The reply without its reasoning.
    opened_repl: bool = False


@dataclass
class _Fence:
    label: str
    code: str
    closed: bool
    source: str


def parse(reply: str | None, finish: str = "stop", *, repl_seen: bool = False) -> Parsed:
    """Split a reply. If `repl_seen`, the model has used a `repl` fence before, so `python` ones do not run."""
    thought, answer = reasoning.split(re.sub(r"\r\n?", "\n", reply or ""), is_prose=False)
    splitter = _Splitter(answer, ended=finish == "stop")
    parts = splitter.parts()
    parsed = Parsed(reasoning="\n".join(filter(None, [thought, *splitter.thoughts])))
    parsed.opened_repl = any(isinstance(part, _Fence) and part.label == "repl" for part in parts)
    parsed.text = "\n".join(part if isinstance(part, str) else part.source for part in parts).strip()
    labels = ("repl",) if repl_seen or parsed.opened_repl else _PYTHON
    prose: list[list[str]] = [[]]
    for part in parts:
        if isinstance(part, str):
            prose[-1].append(part)
        elif problem := _problem(part, labels, finish):
            prose[-1].append(part.source)
            parsed.notes.append(problem)
        else:
            parsed.blocks.append(part.code)
            prose.append([])
    if finish not in ("stop", "refusal", UNSTATED):
        parsed.notes.append(_cut_off(finish))
    if not parsed.blocks:
        parsed.notes.append(_nudge(parsed.text))
    parsed.notes = list(dict.fromkeys(parsed.notes))
    parsed.prose = ["\n".join(lines).strip() for lines in prose]
    return parsed


def _cut_off(finish: str) -> str:
    return CUT_OFF if finish == "length" else _ENDED_EARLY


def _problem(fence: _Fence, labels: tuple[str, ...], finish: str) -> str:
    """Why a fence does not run, or an empty text if it does."""
    if fence.label not in labels:
        what = f"The {fence.label} block" if fence.label else "The block with no label"
        hint = (
            " For the shell, start a repl block with %%bash."
            if fence.label in ("bash", "sh", "shell")
            else ""
        )
        return f"{what} did not run: only blocks labelled repl do.{hint}"
    if not fence.code.strip():
        return "A block was empty."
    if not fence.closed and finish != "stop":
        return _cut_off(finish)
    if not fence.closed and syntax(fence.code) is None:
        return "The last block was never closed and is not whole, so it did not run."
    return ""


def _nudge(text: str) -> str:
    """What to tell a model whose reply had no code."""
    if not text:
        cause = "Your reply was empty, or held only reasoning, which never runs."
    elif re.search(r"<(invoke|tool_call|function)", text):
        cause = "There are no tool calls here."
    else:
        cause = "No code ran, and prose does not end the run."
    return f"{cause} Write a block that opens with ```repl, and call RETURN(value) in it when you have the answer."


class _Splitter:
    """Splits a reply into lines of prose and fences, in time that is linear in its length."""

    def __init__(self, reply: str, *, ended: bool) -> None:
        self.thoughts: list[str] = []
        self._reply, self._ended, self._later = reply, ended, reasoning.LaterThoughts(reply)
        self._lines = reply.split("\n")
        self._ends = list(accumulate((len(line) + 1 for line in self._lines), initial=-1))[1:]
        self._endless: set[tuple[int, str]] = set()  # Lines, with the string open there, that never ends.
        self._marks: dict[str, list[tuple[int, str]]] = {"```": [], "~~~": []}  # Lines that start with each.
        for at, line in enumerate(self._lines):
            if (bare := line.strip())[:3] in self._marks:
                self._marks[bare[:3]].append((at, bare))

    def parts(self) -> list[str | _Fence]:
        lines = self._lines
        parts: list[str | _Fence] = []
        at = 0
        while at < len(lines):
            if not _OPENS.match(lines[at]) and not _ON_ONE_LINE.match(lines[at]):
                at = self._skip_thoughts(at, parts)
            line = lines[at]
            if whole := _ON_ONE_LINE.match(line):
                fence, at = _Fence("repl", whole[2], True, line), at + 1
            elif opening := _OPENS.match(line):
                fence, at = self._read(at, opening[2], opening[3].lower(), opening[1])
            elif late := _OPENS_LATE.search(line):
                parts.append(line[: late.start()])
                lines[at] = late[0]
                fence, at = self._read(at, late[1], late[2].lower(), "")
            else:
                parts.append(line)
                at += 1
                continue
            parts.append(fence)
        return parts

    def _skip_thoughts(self, at: int, parts: list[str | _Fence]) -> int:
        """Take out the reasoning that opens on this line, and give the line that holds what follows it."""
        start = self._ends[at] - len(self._lines[at])
        while found := self._later.find(start, self._ends[at]):
            opens, thought, after = found
            if (before := self._reply[start:opens]).strip():
                parts.append(before)
            self.thoughts.append(thought)
            start, at = after, bisect_left(self._ends, after)
        self._lines[at] = self._reply[start : self._ends[at]]
        return at

    def _read(self, at: int, mark: str, label: str, indent: str) -> tuple[_Fence, int]:
        """The fence that opens on line `at`, and the line at which to go on."""
        lines, margin = self._lines, " \t>" if ">" in indent else " \t"
        is_code = label == "repl" or label in _PYTHON
        for strings in (True, False):  # If a string never ends, the fence that it hid was the real one.
            body: list[str] = []
            quote, passed = "", []
            for end in range(at + 1, len(lines)):
                if quote and (end, quote) in self._endless:
                    break
                passed.append((end, quote))
                line = lines[end][: len(indent)].lstrip(margin) + lines[end][len(indent) :]
                bare, after = line.strip(), end + 1
                if not quote and bare.startswith(mark) and (is_code or not bare.strip(mark[0])):
                    if bare.lower() == f"{mark}repl":  # This line also opens the next block.
                        after -= 1
                else:
                    quote, comment = _scan(line, quote) if strings and is_code else ("", False)
                    if quote or not bare.endswith(mark) or (comment and self._closes_later(after, mark)):
                        body.append(line)
                        continue
                    body.append(line.rstrip().rstrip(mark[0]))
                return _Fence(label, "\n".join(body).strip("\n"), True, "\n".join(lines[at:after])), after
            if not quote or not self._ended:
                break
            self._endless.update(passed)
        return _Fence(label, "\n".join(body).strip("\n"), False, "\n".join(lines[at:])), len(lines)

    def _closes_later(self, at: int, mark: str) -> bool:
        """Whether the next line that starts with a fence's mark is one that closes this block."""
        marks = self._marks[mark[:3]]
        found = bisect_left(marks, (at, ""))
        return found < len(marks) and marks[found][1] == mark


def _scan(line: str, quote: str) -> tuple[str, bool]:
    """The triple quote that is open after a line of Python, and whether the line has a comment."""
    for token in _TOKEN.findall(line):
        if not quote and token == "#":
            return "", True
        if not quote and token[0] in "\"'":
            quote = token
        elif quote and token.startswith(quote):
            quote = ""
    return quote if len(quote) == 3 else "", False


def syntax(code: str) -> ast.Module | None:
    """A block's syntax tree, with magics and shell lines left out. None if it does not parse."""
    python = "pass" if code.startswith("%%") else re.sub(r"(?m)^([ \t]*)(\w+ *= *)?[!%].*$", r"\1pass", code)
    try:
        return ast.parse(python)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
