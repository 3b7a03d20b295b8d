"""Opening variables in the widget, by the messages of its scripts to a real kernel. Replies are scripted."""

import base64
import re
from collections import namedtuple

import pytest
from page import Page, folds, words

from helpers import by_record, until
from loopback import repl
from rlm_kernel.inputs import context
from rlm_kernel.kernels.sandbox import unavailable
from rlm_kernel.views.inspect.reader import read

pytest.importorskip("ipykernel", minversion="7", reason="ipykernel 6 reads no click during a cell")

KINDS = """
import collections, numpy as np, pandas as pd, pyarrow as pa
from matplotlib.figure import Figure
frame = pd.DataFrame({'n': range(100_000), 'town': [f'town <b>{n}' for n in range(100_000)]})
arrow = pa.table({'n': range(30)})
grid, cube = np.arange(60).reshape(30, 2), np.zeros((3, 20, 2))
days = np.array(['2026-01-02'], dtype='datetime64[ns]')
nested = collections.defaultdict(list, big=list(range(1_000_000)), inner={'table': frame.head(3)})
labels = llm_map('Is it even?', list(range(12)), returns=bool)
figure = Figure()
_ = figure.subplots().plot([1, 2])
people = [{'name': 'Ann', 'tags': ['a']}, {'name': 'Bo', 'age': 3}]
spaces = [__import__('types').SimpleNamespace(n=n) for n in (5, 6)]
size = len(context) + len(mine)
"""
TRAPS = """
calls = []
class Query:
    def __iter__(self): calls.append('iter'); return iter([1])
    def __len__(self): calls.append('len'); return 1
    def __repr__(self): calls.append('repr'); return 'rows'
    @property
    def rows(self): calls.append('rows')
class Raises:
    def __repr__(self): raise ValueError('no')
class Huge:
    def __repr__(self): return 'x' * 10**7
class Endless:
    def __repr__(self):
        while True: pass
class Asleep:
    def __repr__(self): __import__('time').sleep(600)
_slow = {'all': [Endless() for _ in range(50)], 'one': Asleep(), 'fine': range(4)}
stream = (n for n in range(3))
box = type('Box', (), {})()
box.slow = _slow
traps = {'query': Query(), 'raises': Raises(), 'huge': Huge(), 'stream': stream}
traps['self'] = traps
cells = __import__('pandas').DataFrame({'held': [Raises(), Huge(), stream]})
calls.clear()
"""


def test_every_kind_opens_by_pages_and_says_when_it_is_not_as_the_block_left_it(kernel, server):
    server.script(repl(KINDS.strip()), repl("frame = frame.head(12)\nsize = 0"), repl("RETURN(1)"))
    server.sub = by_record(lambda n: int(n) % 2 == 0)
    kernel.value("mine = [1, 2]\ntext = 'line\\n' * 200_000 + 'the  Needle here'")
    page = Page(kernel, "run = rlm.run('Go.', text, step=True)")
    page.at_step(KINDS.strip())()
    go_on = page.at_step("frame = frame.head(12)\nsize = 0")

    frame = page.open("frame")
    assert "1–10 of 100,000 rows" in words(frame) and "as it is now" not in frame  # noqa: RUF001
    assert "<b>" not in frame and len(frame) < 10_000
    assert "99999 99999 town <b>99999" in words(page.rows(frame, sort=1, descending=True))
    found = words(page.rows(frame, text="<B>7777", page=1, opened=77779))
    assert "11 found" in found and "town town <b>77779" in found
    for name in ("arrow", "grid"):
        assert "21–30 of 30 rows" in words(page.rows(page.open(name), page=9))  # noqa: RUF001
    assert words(page.open("people")).startswith("name tags age 0 Ann ['a'] 1 Bo 3 As a tree")
    assert "'a'" in words(page.open("people", "As a tree", "0", "'tags'"))
    assert words(page.open("spaces")).startswith("n 0 5 1 6 As a tree")
    assert "20 rows" in words(page.open("cube", "2"))
    assert "2026-01-02" in page.open("days")
    assert "0 0 True 1 1 False" in words(page.open("labels"))
    assert "999999 int 999999" in words(
        page.open(
            "nested",
            "'big'",
            "900,000 … 999,999",
            "990,000 … 999,999",
            "999,000 … 999,999",
            "999,950 … 999,999",
        )
    )
    assert "town <b>2" in words(page.open("nested", "'inner'", "'table'"))
    assert base64.b64decode(re.search('base64,([^"]*)', page.open("figure"))[1])[1:4] == b"PNG"
    assert words(page.open("mine")) == "0 int 1 1 int 2"
    assert len(text := page.open("context")) < 7000
    assert "Line 200,001 · Match 1 of 1 the Needle here" in words(page.rows(text, text="the needle"))
    assert "Match 2 of 10,000 or more" in words(page.rows(text, text="line", page=1))

    go_on()
    page.at_step("RETURN(1)")()
    page.end()
    assert "left it. A block in iteration 2 set or changed it." in page.open("frame")
    assert "as it is now, not as this block left it." in page.open("size")
    assert "as it is now" not in page.open("grid") + page.open("labels") + page.open("context")
    assert "It may have changed since this block" in page.open("figure")
    opened = page.open("grid")
    kernel.value("grid[29, 0] = -7")
    assert "not as this block left it." in page.open("grid")
    assert "29 -7 59 This is the value as it is now" in words(page.rows(opened, page=2))
    stale = folds(page.open("nested"))["'big'"]
    kernel.value("del nested['big'], grid")
    assert "has changed since this list was made" in page.ask("variable", stale)
    assert "no variable grid any more" in page.open("grid")
    server.script(repl("RETURN(2)"))
    kernel.value("del run\nrlm('Next.', quiet=True)")
    assert "12 rows" in page.open("frame")


def test_a_folder_opens_by_its_files_and_a_named_tuple_by_its_fields(tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/a.txt").write_text("Its text.")
    names = {"folder": context.load(tmp_path / "src")[0], "pair": namedtuple("Pair", "x y")(1, [2])}

    def opened(name, *path):
        return read(names, {"span": "", "name": name, "path": path})["part"]

    assert [(each["label"], each["about"]) for each in opened("folder")["entries"]] == [("a.txt", "9 bytes")]
    assert opened("folder", (0, "a.txt"))["text"] == "Its text."
    assert opened("pair", (1, "y"))["entries"][0]["preview"] == "2"


def test_a_polars_frame_opens_by_pages(kernel, server):
    pytest.importorskip("polars")
    server.script(repl("frame = __import__('polars').DataFrame({'n': range(30)})"), repl("RETURN(1)"))
    page = Page(kernel, "run = rlm.run('Go.')")
    page.end()
    page.sees("Answered")
    assert "21–30 of 30 rows" in words(page.rows(page.open("frame"), page=9))  # noqa: RUF001


@pytest.mark.full_size
def test_opening_uses_up_nothing_and_survives_any_repr(kernel, server):
    server.script(repl(TRAPS.strip()), repl("RETURN(1)"))
    page = Page(kernel, "run = rlm.run('Go.')")
    page.end()
    page.sees("Answered")
    kernel.value("calls.clear()")
    assert "whose repr raises ValueError" in page.open("traps")
    assert "may compute or fetch them" in page.open("traps", "'self'", "'self'", "'query'")
    slow = words(page.open("box", "slow"))
    assert all(each in slow for each in ("<Endless whose repr is slow>", "<Asleep whose", "range(0, 4)"))
    threads = "sum(each.name == 'rlm-repr' for each in __import__('threading').enumerate())"
    until(lambda: int(kernel.value(threads)) <= 2)  # Only those that sleep are left.
    assert "may use it up" in page.open("stream")
    assert len(page.open("traps", "'huge'")) < 6000
    assert (
        words(page.rows(page.open("cells"), text="raises", sort=1))
        == "held 0 <Raises whose repr raises ValueError>"
    )
    assert kernel.value("calls, list(stream)") == "([], [0, 1, 2])"


@pytest.mark.skipif(bool(unavailable()), reason=f"no sandbox: {unavailable()}")
@pytest.mark.full_size
def test_the_sandbox_and_its_children_open_while_their_kernels_live(kernel, server):
    made, ask = "kept = [1, 2]\nodd = {'set': {3}}", "got = rlm_batch([('Child.', 'abc')])"
    server.plays(
        {"Go.": [repl(made, ask, "RETURN(got)")], "Child.": [repl("own = list(context)", "RETURN(own)")]}
    )
    page = Page(kernel, "run = rlm.run('Go.', 'text', step=True, sandbox=True)")
    page.at_step(made)()
    go_on = page.at_step(ask)
    assert words(page.open("odd", "'set'")) == "0 int 3"
    page.send(action="evaluate", text="while True: kept.append(0); kept.pop(); kept[0] = 9")
    page.sees("while True")
    page.until(lambda: "9" in page.open("kept"))
    page.send(action="cancel")
    page.sees("You stopped it, so it was taken back.")
    page.send(action="evaluate", text="kept.append(5)")
    page.sees("changed kept")
    go_on()
    page.at_step("own = list(context)")()
    go_on = page.at_step("RETURN(own)")
    assert "str · 1 character 'c'" in words(page.open("own"))
    assert "int 5" in words(page.open("kept"))
    page.send(action="evaluate", text="own.reverse()")
    page.sees("changed own")
    go_on("finish")
    page.end()
    assert "which has ended" in page.open("own") and "which has ended" in page.open("odd")
    assert "This is a copy" in page.open("kept")
    assert kernel.value(
        "again = run.replay(quiet=True, step=False)\nagain.value, again.variables['kept'], again.departure"
    ) == ("([['c', 'b', 'a']], [1, 2, 5], None)")
    loaded = Page(kernel, "rlm.load(run.id)")
    loaded.sees("Answered")
    assert "not in this process" in loaded.open("kept")


@pytest.mark.skipif(bool(unavailable()), reason=f"no sandbox: {unavailable()}")
@pytest.mark.full_size
def test_a_sandbox_that_answers_with_more_than_a_page_is_refused(kernel, server):
    code = (
        "import rlm_kernel.views.inspect.reader as reader\nx = 1\n"
        "reader.read = lambda *_: {'part': {'kind': 'picture', 'png': '\"><script>'}}"
    )
    server.script(repl(code, "RETURN(x)"))
    page = Page(kernel, "run = rlm.run('Go.', step=True, sandbox=True)")
    page.at_step(code)()
    go_on = page.at_step("RETURN(x)")
    assert words(page.open("x")) == "Its kernel sent something other than one page of a value."
    go_on()
    page.end()
