"""The extension in a stand-in for Colab's kernel. `.ci/run` runs this on Colab's versions too. Replies are scripted."""

from pathlib import Path

import nbformat
import pytest

import colab
from helpers import Notebook, by_record, sent, until
from loopback import HANG, repl

PICTURE = {"text/plain", "text/html"}
LABEL = "labels = llm_map('Is it even?', [f'n{n}' for n in range(40)], returns=Literal['even', 'odd'])"


def parity(record):
    return "odd" if int(record[1:]) % 2 else "even"


@pytest.fixture
def notebook(server, tmp_path):
    pytest.importorskip("matplotlib")
    colab.configure(tmp_path / ".ipython")
    server.sub = by_record(parity)
    started = Notebook("python3")
    try:
        started.value("%load_ext rlm_kernel\nfrom typing import Literal")
        assert started.value("type(get_ipython().kernel)") == "google.colab._kernel.Kernel"
        yield started
    finally:
        started.close()


def outputs(done):
    return [content["data"] for content in done.of("display_data", "update_display_data")]


def wait_for(notebook, kind, words=""):
    while True:
        message = notebook.client.get_iopub_msg(timeout=120)
        assert message["content"].get("execution_state") != "idle", "the cell ended first"
        if message["msg_type"] == kind and words in str(message["content"]):
            return message["content"]


def test_a_question_is_answered_and_undone(notebook, server):
    server.script(repl("df['n'] *= 100\nRETURN(int(df['n'].sum()))"), repl("RETURN(context.upper())"))
    notebook.value("import pandas as pd\ndf = pd.DataFrame({'n': [1, 2]})")
    done = notebook.run("%%rlm df -o total --returns int\nAdd it up.")
    assert done.ok and notebook.value("total, df['n'].tolist()") == "(300, [100, 200])"
    assert "Put back: df" in notebook.run("%rlm undo").text
    assert notebook.value("df['n'].tolist(), rlm('Shout.', 'hi')") == "([1, 2], 'HI')"


@pytest.mark.full_size
def test_a_magic_with_no_question_says_so(notebook, server):
    assert notebook.run("text = 'a'").ok
    assert notebook.run("%%rlm text").reply["ename"] == "ConfigError"
    assert not server.requests


def test_progress_is_a_picture_that_is_replaced_and_a_stopped_run_resumes(notebook, server):
    server.sub = lambda seen: seen.prompt if int(seen.prompt) < 7 else HANG
    server.script(repl("RETURN(len(set(llm_batch(map(str, range(12))))))"))
    request = notebook.start("rlm('Count.')")
    first = wait_for(notebook, "display_data")
    during = wait_for(notebook, "update_display_data", "7 of 12")
    assert first["data"] == {"text/plain": "Started."}
    assert set(during["data"]) == PICTURE and during["transient"] == first["transient"]
    until(lambda: len(server.subs) == 12)
    notebook.manager.interrupt_kernel()
    stopped = notebook.finish(request)
    assert stopped.reply["ename"] == "KeyboardInterrupt"
    assert outputs(stopped)[-1]["text/plain"].startswith("Stopped: Count.")
    server.sub = lambda seen: seen.prompt
    resumed = notebook.run("rlm.last.resume().value")
    assert (resumed.result, len(server.subs), len(server.turns)) == ("12", 17, 1)
    assert not stopped.of("comm_msg") and not resumed.of("comm_msg")


@pytest.mark.full_size
def test_a_map_shows_its_records_and_a_correction_replaces_the_picture(notebook):
    done = notebook.run(LABEL)
    assert all(set(data) <= PICTURE for data in outputs(done))
    assert "n39" in outputs(done)[-1]["text/html"]
    assert notebook.value("labels == ['even', 'odd'] * 20") == "True"
    (corrected,) = notebook.run("labels.correct({0: 'odd'});").of("update_display_data")
    assert corrected["transient"] == done.of("display_data")[0]["transient"]
    assert "1 corrected" in corrected["data"]["text/html"]


@pytest.mark.full_size
def test_an_audit_with_no_judge_takes_typed_labels_as_a_persons(notebook):
    notebook.value(LABEL)
    request = notebook.start("labels.audit(3)", allow_stdin=True)
    for _ in range(3):
        assert "A label" in notebook.client.get_stdin_msg(timeout=120)["content"]["prompt"]
        notebook.client.input("odd")
    (report,) = notebook.finish(request).of("display_data")
    assert set(report["data"]) == PICTURE and "3 records checked by kim" in report["data"]["text/plain"]
    [file] = Path("rlm-labels").glob("*.jsonl")
    assert file.read_text().count('"value": "odd"') == 3


@pytest.mark.full_size
def test_a_comparison_is_a_picture_too(notebook, server):
    server.turn, server.sub = repl("RETURN(2)"), "2"
    done = notebook.run("lanes = rlm.compare('How many?', 'a b', expected=2)")
    assert done.ok and all(set(data) <= PICTURE for data in outputs(done))
    assert "rlm-lanes" in outputs(done)[-1]["text/html"]


def test_step_mode_asks_in_the_input_box(notebook, server):
    server.script(repl("RETURN(6 * 7)"))
    request = notebook.start("rlm('Go.', step=True)", allow_stdin=True)
    assert "RETURN(6 * 7)" in notebook.client.get_stdin_msg(timeout=120)["content"]["prompt"]
    notebook.client.input("")
    assert notebook.finish(request).result == "42"


@pytest.mark.full_size
def test_a_blocks_commands_and_plots_go_to_the_model_and_not_to_the_front_end(notebook, server):
    # What `lines = !echo {word}` stands for. IPython 7 as released cannot read that form on Python 3.12 and later.
    commands = "word = 'kept'\n!echo shown\nlines = get_ipython().getoutput('echo {word}')"
    plot = "import matplotlib.pyplot as plt\nplt.plot([1, 2]); plt.show()"
    server.script(repl(commands, plot), repl("RETURN(list(lines))"))
    done = notebook.run("rlm('Go.', allow='shell')")
    assert (done.result, done.text, done.of("colab_request")) == ("['kept']", "", [])
    assert notebook.value("rlm.last.cells()[0].output") == "'shown\\n'"
    assert len(done.of("display_data")) == 1 and "data:image/png" in outputs(done)[-1]["text/html"]
    assert notebook.run("!echo mine").of("colab_request")


@pytest.mark.full_size
def test_children_get_stock_kernels_and_leave_asyncio_alone(notebook, server):
    kind = "type(get_ipython().kernel).__module__, 'shell' in get_ipython().magics_manager.magics['cell']"
    server.sub = lambda seen: seen.prompt.upper()
    server.plays(
        {
            "Parent": [repl("RETURN([*rlm_batch([('Child', 'a'), ('Child', 'b')]), llm('c')])")],
            "Child": [repl(f"RETURN([llm(context), {kind}])")],
        }
    )
    notebook.value("import asyncio\nbefore = asyncio.run, asyncio.Task")
    assert notebook.value("str(rlm('Parent'))") == repr(
        str([["A", "ipykernel.ipkernel", False], ["B", "ipykernel.ipkernel", False], "C"])
    )
    assert notebook.value("before == (asyncio.run, asyncio.Task)") == "True"


@pytest.mark.full_size
def test_a_saved_trace_replays_and_runs_cell_by_cell_with_no_request(notebook, server):
    server.script(repl(f"from typing import Literal\n{LABEL}"), repl("RETURN(labels.count('odd'))"))
    assert notebook.value("%%rlm\nHow many are odd?") == "20"
    notebook.value("%rlm save odd.ipynb")
    assert notebook.value("rlm.load('odd.ipynb').replay().value") == "20"
    notebook.value("%reset -f")
    cells = [cell.source for cell in nbformat.read("odd.ipynb", 4).cells if cell.cell_type == "code"]
    assert [notebook.value(cell) for cell in cells][-1] == "20"
    assert (len(sent(server)), len(server.turns)) == (40, 2)
