"""A saved trace stands alone: it renders safely, and Run All reaches the same answer with no model."""

import base64
import json
import re
import zlib
from html.parser import HTMLParser
from pathlib import Path

import nbformat
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nbclient.exceptions import CellExecutionError
from nbconvert import HTMLExporter
from nbconvert.filters import markdown2html_mistune

from helpers import execute_notebook
from loopback import Status, repl
from rlm_kernel import TraceError, rlm
from rlm_kernel.trace.notebook import markdown

HOSTILE = [
    *(
        "<script>alert(1)</script>",
        "<img src=//evil/x>",
        "![a](//evil/x)",
        "![a][r]\n\n[r]: //evil/x",
        "</details>",
    ),
    *(
        "`",
        "```",
        "\n```\n",
        "~~~",
        "\n",
        "\n\n",
        "\r",
        "    ",
        "\\",
        "$",
        "> ",
        "- ",
        "<http://evil>",
        "[a](javascript:x)",
    ),
]


def run_all(run, edit=lambda source: source, kernel="rlm"):
    """Run a renamed copy in an empty folder, and give the executed notebook."""
    notebook = nbformat.read(run.save("elsewhere/renamed.ipynb"), 4)
    nbformat.validate(notebook)
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.source, cell.outputs = edit(cell.source), []
    return execute_notebook(notebook, kernel_name=kernel, resources={"metadata": {"path": "elsewhere"}})


def answer(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"][-1].outputs[-1].data["text/plain"]


@pytest.mark.parametrize("kernel", ["rlm", "python3"])
@pytest.mark.quick_cases(1)
def test_run_all_reaches_the_answer_past_failed_cells(server, monkeypatch, kernel):
    server.sub = lambda seen: (
        Status(400) if seen.prompt == "b" and len(server.subs) < 4 else f"{seen.prompt}{len(server.subs)}"
    )
    server.script(
        repl("found = llm_batch(context.split()); found[1].upper()"),
        repl("def ("),
        repl("spun = True\nwhile True: pass"),
        repl("input()"),
        repl("found.retry();", "found.retry();", "!echo hi", "llm = None"),
        repl("inner = rlm('Inner.', 'z')"),
        repl("RETURN(llm(context))"),
        repl("try:\n    RETURN([*found, inner, llm('c'), spun])\nexcept:\n    print('swallowed')"),
    )
    run = rlm.run("Go.", "a b a", cell_timeout=1, concurrency=1, allow="shell")
    monkeypatch.setenv("RLM_ALLOW", "shell")
    sent = len(server.requests)
    for name in server.environment:
        monkeypatch.delenv(name)
    assert answer(run_all(run, kernel=kernel)) == repr(run.value) == "['a1', 'b4', 'a3', 'z5', 'c6', True]"
    assert len(server.requests) == sent


@pytest.mark.full_size
def test_an_edit_stops_unless_live_and_then_only_new_calls_are_sent(server):
    server.script(repl("RETURN(llm_batch(['a', 'b']))"))
    run = rlm.run("Go.")
    for code in ("RETURN(llm_batch(['a', 'c']))", "try: llm('c')\nexcept Exception: pass"):
        with pytest.raises(CellExecutionError, match=r"not recorded.*live=True"):
            run_all(run, lambda source: code if source.startswith("RETURN") else source)  # noqa: B023
    notebook = run_all(
        run, lambda source: source.replace("'b']", "'c']").replace("live = False", "live = True")
    )
    assert answer(notebook) == "['echo a', 'echo c']"
    assert sorted(seen.prompt for seen in server.subs) == ["a", "b", "c"]


@pytest.mark.full_size
def test_the_first_cell_says_what_to_supply_and_checks_the_fingerprint(server):
    def half(n):
        return n // 2

    server.script(repl("RETURN(half(len(context)) + offset)"))
    run = rlm.run("Go.", "x" * 2_000_000, tools=[half], namespace={"offset": 1})
    first = nbformat.read(run.path / "trace.ipynb", 4).cells[1].source
    assert all(said in first for said in ("2,000,000 characters", "half(n)", "offset = ...  (int)"))

    def supplying(context):
        return lambda source: source.replace(
            "context = None", f"offset = 1; half = lambda n: n // 2; context = {context}"
        )

    for context, said in (("None", "set context in the first code cell"), ("'y' * 2_000_000", "fingerprint")):
        with (
            pytest.warns(UserWarning, match="not stand alone"),
            pytest.raises(CellExecutionError, match=said),
        ):
            run_all(run, supplying(context))
    with pytest.warns(UserWarning, match="not stand alone"):
        assert answer(run_all(run, supplying("'x' * 2_000_000"))) == "1000001"


def test_a_follow_up_runs_with_the_run_before_it(server):
    server.script(repl("a = llm(context); RETURN(a)"), repl("RETURN(a + llm(context))"))
    assert answer(run_all(rlm.run("First.", "x").ask("Second.", context="y"))) == "'echo xecho y'"


def test_without_data_only_code_counts_and_the_answer_are_left(server):
    server.script(
        "I see PRIVATE there.\n"
        + repl("print(context); note = context; llm(context, system=context)", "int(context)"),
        repl("rlm(context, context)"),
        repl("RETURN(context)"),
        repl("RETURN(len(context))"),
    )
    run = rlm.run("How long?", "PRIVATE", instructions="PRIVATE")
    text = run.save("bare.ipynb", data=False).read_text()
    record = zlib.decompress(base64.b64decode(re.search(r'playback\(\\"([^\\]+)', text)[1])).decode()
    assert "PRIVATE" not in text + record and "int(context)" in text
    loaded = rlm.load("bare.ipynb")
    assert (loaded.value, loaded.usage) == (7, run.usage)
    assert "not recorded" in loaded.replay(context="PRIVATE").error


def test_the_notebook_reads_as_an_analysis(server):
    pandas = pytest.importorskip("pandas")
    pytest.importorskip("matplotlib")
    server.script(
        "First a **plot**.\n" + repl("context.plot();") + "\nThen ask.\n" + repl("llm('a')\nRETURN(context)")
    )
    run = rlm.run("What is there?", pandas.DataFrame({"a": [1, 2]}))
    top, _, _, prose, plot, _, last, calls = nbformat.read(run.path / "trace.ipynb", 4).cells
    assert all(said in top.source for said in ("# What is there?", "<table>", "Cost", "holds your data"))
    assert "First a **plot**." in prose.source and "image/png" in plot.outputs[0].data
    assert "text/html" in last.outputs[0].data and "<details>" in calls.source and "echo a" in calls.source


def tags(html):
    found = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, dict(attributes)))
    parser.feed(html)
    return found


def is_hostile(tag, attributes):
    link = attributes.get("href") or ""
    return (
        "evil" in (attributes.get("src") or "")
        or link.startswith("javascript")
        or "alert" in str(attributes.get("onerror"))
    )


def test_text_from_models_and_data_cannot_inject_html(server):
    text = " ".join(HOSTILE[:5])
    server.sub = text
    code = "from IPython.display import *\ndisplay(HTML(context), Markdown(context))\n"
    code += "llm(context); raise ValueError(context)"
    server.script(f"{text}\n{repl(code)}", repl("RETURN(context)"))
    run = rlm.run(text, text)
    notebook = nbformat.read(run.path / "trace.ipynb", 4)
    html = HTMLExporter(template_name="basic").from_notebook_node(notebook)[0]
    assert not [tag for tag in tags(html) if is_hostile(*tag) or tag[0] == "script"]
    assert "playback(" not in html and "alert(1)" in html
    assert not any("text/html" in json.dumps(cell.get("outputs", [])) for cell in notebook.cells)


@given(st.lists(st.sampled_from(HOSTILE), max_size=12).map("".join))
def test_no_prose_becomes_markup(text):
    rendered = tags(markdown2html_mistune(markdown.prose(text)))
    assert not [tag for tag in rendered if is_hostile(*tag) or tag[0] in ("script", "img", "details")]


def test_a_notebook_that_was_saved_again_on_windows_still_loads(server):
    server.script(repl("RETURN('é')"))
    text = nbformat.writes(nbformat.read(rlm.run("Go.").path / "trace.ipynb", 4))
    Path("again.ipynb").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert rlm.load("again.ipynb").value == "é"


def test_save_replaces_a_trace_but_never_another_notebook(server):
    server.script(repl("RETURN(1)"))
    run = rlm.run("Go.")
    nbformat.write(nbformat.read(run.save("trace.ipynb"), 4), "trace.ipynb")
    assert run.save("trace.ipynb").exists()
    nbformat.write(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell("mine")]), "mine.ipynb")
    with pytest.raises(TraceError, match="not a trace"):
        run.save("mine.ipynb")
    assert "mine" in Path("mine.ipynb").read_text()


def test_run_all_in_the_runs_folder_finds_relative_paths(server):
    Path("beside.txt").write_text("found")
    server.script(repl("RETURN(open('beside.txt').read())"))
    folder = rlm.run("Go.").path
    notebook = nbformat.read(folder / "trace.ipynb", 4)
    assert answer(execute_notebook(notebook, resources={"metadata": {"path": folder}})) == "'found'"
