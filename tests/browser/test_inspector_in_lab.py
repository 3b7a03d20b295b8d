"""The inspector, the console and notes as a user meets them in real JupyterLab. Replies are scripted."""

import pytest
from test_widget_in_lab import answer, expect, half_of_forty, lab, model, pytestmark, start, status  # noqa: F401

import browser
from helpers import by_record, until
from loopback import repl
from rlm_kernel.kernels.sandbox import unavailable

# ruff: noqa: F811

KINDS = """import numpy as np, pandas as pd
from matplotlib.figure import Figure
frame = pd.DataFrame({'n': range(5000), 'town': [f'town <b>{n}' for n in range(5000)]})
rows = [{'id': n, 'tags': ['a', n]} for n in range(25)]
labels = llm_map('Is it even?', list(range(12)), returns=bool)
tree = {'prices': prices, 'grid': np.eye(3), 'stream': iter(context), 'many': list(range(900))}
figure = Figure(figsize=(4, 1.5))
_ = figure.subplots().plot([1, 3, 2])"""
DATA = "prices = {'tea': 1}\ntext = 'A line of the report.\\n' * 9000 + 'The needle is here.'"


def fold(within, name):
    return within.locator(f'details.rlm-value[data-key="{name}"]').first


def opened(within, name):
    (found := fold(within, name)).locator("> summary").press("Enter")
    return found


def console(tab):
    return tab.widget.locator(".rlm-console")


def evaluate(tab, code):
    (field := console(tab).get_by_role("textbox")).fill(code)
    field.press("Enter")


def run_block(tab, code):
    expect(editor := tab.widget.get_by_label("The block to run")).to_have_value(code)
    editor.press("Shift+Enter")


def test_every_kind_opens_from_the_keyboard_and_outlives_a_reload_and_a_restart(start, model):
    model.script(repl(KINDS, "RETURN(len(rows))"))
    model.sub = by_record(lambda n: int(n) % 2 == 0)
    tab = start(DATA, "run = rlm.run('Look.', text, step=True)")
    run_block(tab, KINDS)
    expect(tab.widget.get_by_label("The block to run")).to_have_value("RETURN(len(rows))")

    frame = opened(tab.widget, "frame")
    frame.get_by_role("searchbox").press_sequentially("<b>49")
    expect(frame).to_contain_text("111 found")
    frame.get_by_label("Next page").press("Enter")
    expect(frame).to_contain_text("town <b>499")
    expect(rows := opened(tab.widget, "rows")).to_contain_text("of 25 rows")
    expect(opened(tab.widget, "labels")).to_contain_text("of 12 records")
    tree = opened(tab.widget, "tree")
    expect(opened(tree, "'stream'")).to_contain_text("may use it up")
    expect(opened(tree, "'grid'").locator("tbody tr")).to_have_count(3)
    expect(opened(tab.widget, "figure").get_by_alt_text("A picture of figure")).to_be_visible()
    (text := opened(tab.widget, "context")).get_by_role("searchbox").press_sequentially("the needle")
    expect(text.locator("mark")).to_have_text(["The needle"])
    expect(opened(tab.widget, "prices").locator(".rlm-inside")).to_contain_text("'tea'")
    expect(tab.widget.locator(".rlm-age")).to_have_count(0)

    evaluate(tab, "rows[0]['id'] = 'mended'; frame.loc[499, 'town'] = 'Town <b>49 renamed'")
    expect(console(tab)).to_contain_text("The model will be told")
    expect(rows).to_contain_text("not as this block left it. Your console line in iteration 1")
    expect(rows).to_contain_text("mended")
    expect(frame).to_contain_text("renamed")  # It has kept its search and its page.
    expect(fold(tab.widget, "labels").locator(".rlm-age")).to_have_count(0)
    expect(console(tab).get_by_role("textbox")).to_be_focused()
    # SHOT
    tab.save()
    tab.page.reload()
    expect(opened(tab.widget, "rows")).to_contain_text("mended")
    run_block(tab, "RETURN(len(rows))")
    expect(answer(tab)).to_have_text("25")
    tab.widget.get_by_text("Variables ·").press("Enter")
    every = tab.widget.get_by_role("group", name="All variables")
    expect(opened(every, "frame")).to_contain_text("of 5,000 rows")
    tab.page.evaluate(f"{browser.KERNEL}.restart()")
    expect(tab.widget).to_have_attribute("data-gone", "")
    expect(opened(every, "tree")).to_contain_text("The kernel is gone")
    expect(fold(every, "frame")).to_contain_text("town <b>9")
    # GONE


@pytest.mark.skipif(bool(unavailable()), reason=f"no sandbox: {unavailable()}")
def test_the_console_of_a_sandboxed_child_shows_errors_and_stops_a_runaway_line(start, model):
    ask = "RETURN(rlm('Child.', 'abc'))"
    model.plays({"Go.": [repl(ask)], "Child.": [repl("own = list(context)", "RETURN(''.join(own))")]})
    tab = start("run = rlm.run('Go.', step=True, sandbox=True)")
    run_block(tab, ask)
    run_block(tab, "own = list(context)")
    expect(tab.widget.get_by_label("The block to run")).to_have_value("RETURN(''.join(own))")
    evaluate(tab, "own[7]")
    expect(console(tab)).to_contain_text("IndexError")
    evaluate(tab, "while True: own[0] = print('spinning') if own[0] else None")
    expect(console(tab).locator(".rlm-outputs")).to_contain_text("spinning")
    tab.button("Cancel").press("Enter")
    expect(console(tab)).to_contain_text("You stopped it, so it was taken back.")
    expect(field := console(tab).get_by_role("textbox")).to_be_focused()
    field.press("ArrowUp"), field.press("ArrowUp")
    expect(field).to_have_value("own[7]")
    evaluate(tab, "own.reverse()")
    expect(opened(console(tab), "own").locator(".rlm-inside")).to_contain_text("'c'")
    # CHILD
    run_block(tab, "RETURN(''.join(own))")
    expect(answer(tab)).to_have_text("cba")


def test_a_note_and_a_line_in_a_pause_reach_the_next_request(start, model):
    gate = half_of_forty(model)
    tab = start("run = rlm.run('Count them')")
    expect(tab.widget).to_contain_text("20 of 40 prompts answered")
    until(lambda: model.in_flight == 20)
    tab.button("Pause").press("Enter")
    evaluate(tab, "found.append(llm('item 1'))")
    expect(console(tab)).to_contain_text("in the middle of a block")
    # PAUSE
    gate.set()
    expect(console(tab)).to_contain_text("The model will be told")
    expect(status(tab)).to_have_text("Paused")
    (note := tab.widget.get_by_label("A note for the model")).fill("Mind the gap.")
    note.press("Enter")
    expect(tab.widget).to_contain_text("For the next turn: Mind the gap.")
    tab.button("Continue").press("Enter")
    expect(answer(tab)).to_have_text("41")
    assert "Mind the gap." in (sent := model.turns[1].texts[-1]) and "the user changed found" in sent


def test_a_note_survives_a_restart(start, model):
    gate = half_of_forty(model)
    tab = start("run = rlm.run('Count them')")
    expect(tab.widget).to_contain_text("20 of 40 prompts answered")
    (note := tab.widget.get_by_label("A note for the model")).fill("Mind the gap.")
    note.press("Enter")
    expect(tab.widget).to_contain_text("For the next turn: Mind the gap.")
    tab.page.evaluate(f"{browser.KERNEL}.restart()")
    expect(status(tab)).to_have_text("Cut off")
    expect(tab.widget.get_by_text("Mind the gap.")).to_be_visible()
    # NOTE
    line = tab.widget.locator(".rlm-gone code").inner_text()
    gate.set()
    tab.run_cell(1, f"_ = rlm.configure(**{model.settings})\n{line}.value")
    expect(answer(tab)).to_have_text(["40"])
    assert model.turns[1].texts[-1].count("Mind the gap.") == 1
