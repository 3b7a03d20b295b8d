"""The model sees the last state of what a block redraws, and all else as it was printed."""

import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loopback import repl
from rlm_kernel import Scripted, rlm


def printed(code, context=None, **settings):
    model = Scripted([repl(code), repl("RETURN(1)")])
    run = rlm.run("Go.", context, model=model, trace_dir=None, quiet=True, **settings)
    assert run.cells()[0].status == "ok"
    return "".join(output["text"] for output in run.cells()[0].outputs)


@pytest.mark.parametrize(
    ("writes", "shown"),
    [
        (["10 left", "\r", "9 left", "\r"], "9 left"),
        (["\r10 left", "\r9 left"], "9 left"),
        ("a\r\nb\r\n", "a\r\nb\r\n"),
        ("a\r\r\nb", "a\r\nb"),
        (["wait |\b/\b-\bok\n"], "wait ok\n"),
        ("a 0\nb 0\n\x1b[2Aa 1\nb 1\nend", "a 1\nb 1\nend"),
        (["kept\nold\n", "\r\x1b[1A\x1b[2Knew\n"], "kept\nnew\n"),
        (["one\n", "\x1b[2J\x1b[Htwo"], "one\ntwo"),
        ("\x1b[?25l\x1b[31mred\x1b[0m", "red"),
    ],
)
def test_redrawn_text_is_shown_once(writes, shown):
    assert printed("for each in context: print(each, end='')", writes) == shown


def test_a_carriage_return_in_data_hides_nothing():
    assert printed("print(context)", "id\r1\r2\r") == "id\r1\r2\r\n"
    assert printed("for line in context.split('\\n'): print(line, 1)", "a\r\nb") == "a\r 1\nb 1\n"


@given(
    st.lists(st.tuples(st.booleans(), st.sampled_from(["a", "b ", "\n", "\r\n", "c\n" * 70])), max_size=30)
)
def test_plain_text_of_both_streams_keeps_its_order(writes):
    code = "import sys\nfor error, text in context: (sys.stderr if error else sys.stdout).write(text)"
    assert printed(code, writes) == "".join(text for _, text in writes)


def test_a_bar_is_seen_once_among_what_its_loop_prints():
    pytest.importorskip("tqdm")
    code = "from tqdm import trange\nfor n in trange(9, mininterval=0, miniters=1): print('row\\n' * 200, end='')"
    text = printed(code)
    assert text.count("%|") == 1 and "9/9" in text and text.count("row\n") == 1800


def test_nested_bars_leave_the_outer_ones_last_state():
    pytest.importorskip("tqdm")
    bars = "for a in trange(200, mininterval=0):\n    for b in trange(3, mininterval=0, leave=False): pass"
    text = printed(f"from tqdm import trange\n{bars}")
    assert text.count("%|") == 1 and "200/200" in text and len(text.strip().split("\n")) == 1


def test_a_commands_bar_is_seen_once():
    assert printed("!for n in 1 2 3; do printf '\\r%s of 3' $n; done", allow="shell") == "3 of 3"


@pytest.mark.parametrize("text", ["\r" + "x" * 999, "x" * 999 + "\n\x1b[A\n", "x" * 1000])
def test_memory_is_bounded(text):
    printed("pass")
    tracemalloc.start()
    try:
        assert printed("for _ in range(10_000): print(context, end='')\nprint('\\nend')", text).endswith(
            "end\n"
        )
        assert tracemalloc.get_traced_memory()[1] < 3_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("pad", range(3))
def test_no_part_of_a_key_shows_where_a_flood_is_cut(monkeypatch, pad):
    monkeypatch.setenv("OPENAI_API_KEY", key := "sk-" + "QZ7" * 20)
    text = printed(f"for _ in range(5000): print(context, '-' * {pad})", key)
    assert "characters left out" in text and "[key masked]" in text and "QZ7" not in text


def test_a_counter_is_seen_once_though_the_other_stream_comes_between():
    code = "import sys\nfor n in range(3): print(n, end='\\r'); print('row', file=sys.stderr)"
    assert printed(code).replace("row\n", "") == "2"


def test_redrawing_an_upper_line_keeps_those_below_it():
    code = r"print('working\nresult 1\nresult 2'); print('\x1b[3A\rdone\x1b[K\n\n'); print('end')"
    assert printed(code).split("\n")[:4] == ["done", "result 1", "result 2", "end"]


def test_only_the_last_frame_of_an_animation_is_kept_and_no_widget_shows_as_it_began():
    code = (
        "from IPython.display import clear_output, display\nimport ipywidgets\n"
        "display(ipywidgets.IntProgress(value=0)); print('kept')\n"
        "for n in range(5): clear_output(wait=True); display({'text/plain': f'\\x1b[35mframe {n}\\x1b[0m'}, raw=True)"
    )
    run = rlm.run("Go.", model=Scripted([repl(code), repl("RETURN(1)")]), trace_dir=None)
    assert run.cells()[0].output.splitlines() == ["[a widget, which is not shown]", "kept", "frame 4"]


def test_an_animation_that_clears_after_each_frame_keeps_its_last():
    code = "from IPython.display import *\nfor n in range(3): display(n); clear_output(wait=True)"
    run = rlm.run("Go.", model=Scripted([repl(code), repl("RETURN(1)")]), trace_dir=None)
    assert run.cells()[0].output.split() == ["2"]
