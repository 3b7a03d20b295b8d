"""What a kernel sends for the widget, and step mode where no widget answers. Replies are scripted."""

import json

import nbconvert
import nbformat
import pytest

from helpers import Notebook, execute_notebook, sized, until
from loopback import HANG, repl

WIDGET = "application/vnd.jupyter.widget-view+json"


def last_picture(done):
    return done.of("display_data", "update_display_data")[-1]["data"]


def test_the_widget_gives_way_to_a_static_picture(kernel, server):
    server.script(repl("RETURN(6 * 7)"))
    done = kernel.run("rlm('What is it?')")
    (first,), (last,) = done.of("display_data"), done.of("update_display_data")
    assert WIDGET in first["data"]
    assert first["transient"] == last["transient"]
    assert set(last["data"]) == {"text/plain", "text/html"}
    assert "Answered: What is it?\n42" in last["data"]["text/plain"]
    assert (done.result, done.text) == ("42", "")


@pytest.mark.full_size
def test_an_interrupt_leaves_a_static_picture_too(kernel, server):
    server.script(HANG)
    request = kernel.start("rlm('Never')")
    until(lambda: server.turns)
    kernel.manager.interrupt_kernel()
    done = kernel.finish(request)
    assert done.reply["ename"] == "KeyboardInterrupt"
    assert last_picture(done)["text/plain"].startswith("Stopped: Never")


def test_quiet_shows_nothing_and_loads_no_widget(kernel, server):
    server.script(repl("RETURN(1)"))
    done = kernel.run("import sys\nrlm('Hush', quiet=True), 'anywidget' in sys.modules")
    assert done.result == "(1, False)"
    assert not done.of("display_data", "comm_open", "stream")


def test_a_click_is_taken_once_and_other_comms_go_their_usual_way(kernel, server):
    pytest.importorskip("ipykernel", minversion="7", reason="ipykernel 6 reads no click during a cell")

    def send(comm, data):
        message = kernel.client.session.msg("comm_msg", {"comm_id": comm, "data": data})
        kernel.client.shell_channel.send(message)

    slider = kernel.value("import ipywidgets\nslider = ipywidgets.IntSlider()\nslider.model_id").strip("'")
    server.script(HANG)
    request = kernel.start("rlm.run('Never').status")
    while (message := kernel.client.get_iopub_msg(timeout=120))["msg_type"] != "display_data":
        pass
    send(slider, {"method": "update", "state": {"value": 7}})
    send(message["content"]["data"][WIDGET]["model_id"], {"method": "custom", "content": {"action": "stop"}})
    assert kernel.finish(request).result == "'interrupted'"
    assert kernel.value("slider.value") == "7"


@pytest.mark.full_size
def test_thousands_of_calls_make_few_messages_and_a_small_output(kernel, server):
    calls = sized(quick=3000, full=10_000)
    server.script(repl(f"RETURN(len(llm_batch([str(n) + ' ' + 'x' * 500 for n in range({calls})])))"))
    done = kernel.run("rlm('Many', max_calls=10_000, max_cost=None, trace_dir=None)")
    assert done.result == str(calls)
    sent = [message["header"]["date"] for message in done.messages]
    # The server allows 1,000 messages a second. A slower machine only spreads ours further apart.
    assert all((later - first).total_seconds() > 1 for first, later in zip(sent, sent[50:], strict=False))
    assert len(json.dumps(last_picture(done))) < 1_000_000
    assert f"{calls:,} of {calls:,} prompts answered" in last_picture(done)["text/html"]


@pytest.mark.full_size
def test_a_picture_does_not_keep_the_context_alive(kernel, server):
    server.script(repl("RETURN(1)"), repl("RETURN(2)"))
    kernel.value("import gc, weakref\nclass Big: pass\nbig = Big()\nalive = weakref.ref(big)")
    kernel.value("rlm('First', big)\ndel big\nrlm('Second')")
    assert kernel.value("gc.collect()\nalive() is None") == "True"


@pytest.mark.full_size
def test_an_executed_notebook_exports_with_its_runs(server):
    server.script(repl("RETURN('forty' + '-two')"))
    cells = ["run = rlm.run('Export me')", "run", "found = llm_batch(['a', 'b'])"]
    notebook = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, cells)])
    execute_notebook(notebook, kernel_name="rlm")
    assert [sorted(o.data) for c in notebook.cells for o in c.outputs] == [["text/html", "text/plain"]] * 3
    page, _ = nbconvert.HTMLExporter().from_notebook_node(notebook)
    assert page.count(">forty-two</pre>") == 2
    assert "2 of 2 prompts answered" in page


def test_step_mode_fails_at_once_where_nobody_can_answer(kernel, server):
    done = kernel.run("rlm('Step', step=True)")
    assert done.reply["ename"] == "ConfigError"
    assert "takes no input" in done.reply["evalue"]
    assert not server.requests


@pytest.mark.parametrize("name", ["rlm", "python3"])
@pytest.mark.quick_cases(1)
def test_step_mode_prompts_where_no_widget_answers(server, name):
    server.script(repl("x = 1"), repl("RETURN(x)"))
    kernel = Notebook(name)
    try:
        request = kernel.start("from rlm_kernel import rlm\nrlm('Step', step=True)", allow_stdin=True)
        prompts = []
        for typed in ("e", "x = 5", "", "", ""):
            prompts.append(kernel.client.get_stdin_msg(timeout=120)["content"]["prompt"])
            kernel.client.input(typed)
        assert kernel.finish(request).result == "5"
        assert "x = 1" in prompts[0]
        assert "RETURN(x)" in prompts[-1]
    finally:
        kernel.close()
