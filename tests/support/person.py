"""A user's Python process on a terminal of its own, in which a test types lines and reviews records by key."""

import ast
import os
import sys

import pytest

_PROGRAM = """
import resource
from typing import Literal
from rlm_kernel import *

def room(size=resource.RLIM_INFINITY):
    "From now on no file may grow past this size, which to a writer is a full disk."
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

while line := input("ready> "):
    result = None
    exec(eval(line))
    print(f"result: {result!r}")
"""
_RECORD = r"--- Record \d+ of \d+[^\n]*\n(.*?)\r\n[^\n]*q\]?uit: "


class Session:
    """An error ends the process, and fails the test with what was on the screen."""

    def __init__(self, **settings):
        if os.name == "nt":
            pytest.skip("needs a pseudo-terminal")
        self._pexpect = pytest.importorskip("pexpect")
        given = {f"RLM_{name.upper()}": str(value) for name, value in ({"quiet": True} | settings).items()}
        self._screen = self._pexpect.spawn(
            sys.executable,
            ["-c", _PROGRAM],
            env=os.environ | given,
            encoding="utf-8",
            timeout=120,
            echo=False,
        )
        self._screen.delaybeforesend = None

    def start(self, code):
        self._expect("ready> ")
        self._screen.sendline(repr(code))

    def finish(self, keys=None):
        """Give the variable `result`. `keys` gives the key to press for each record that is shown for review."""
        while self._expect(r"result: ([^\r]*)\r\n", _RECORD):
            self._screen.send(str(keys(self._screen.match[1])))
        return ast.literal_eval(self._screen.match[1])

    def run(self, code, keys=None):
        self.start(code)
        return self.finish(keys)

    def value(self, expression):
        return self.run(f"result = {expression}")

    def close(self):
        """Kill it, so that it has no chance to write anything more."""
        self._screen.kill(9)
        self._screen.wait()
        self._screen.ptyproc.delayafterclose = 0
        self._screen.close()

    def _expect(self, *patterns):
        found = self._screen.expect([*patterns, self._pexpect.EOF, self._pexpect.TIMEOUT])
        assert found < len(patterns), self._screen.before
        return found
