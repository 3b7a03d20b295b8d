"""The widget as a user meets it: real JupyterLab, real kernels, Chromium. Replies are scripted."""

import asyncio
import os
import signal
import threading

import pytest

import browser
from helpers import until
from loopback import HANG, Say, Server, Status, repl

if browser.MISSING:
    pytest.skip(f"needs {', '.join(browser.MISSING)}", allow_module_level=True)

from playwright.sync_api import expect

pytestmark = pytest.mark.xdist_group("browser")

WIDGET = "application/vnd.jupyter.widget-view+json"
FORTY = repl('found = llm_batch([f"item {n}" for n in range(40)])')


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with browser.lab(tmp_path_factory.mktemp("lab")) as started:
        yield started


@pytest.fixture
def model():
    started = Server()
    yield started
    started.close()


@pytest.fixture
def start(lab, model):
    """Runs these cells in a new notebook whose model is the scripted server."""
    errors = []

    def start(*cells, **options):
        tab = lab.open(f"%load_ext rlm_kernel\n_ = rlm.configure(**{model.settings})", *cells, **options)
        tab.page.on("pageerror", lambda error: "blob:" in error.stack and errors.append(error))
        tab.run()
        return tab

    yield start
    lab.reset()
    assert not errors


class Gate(threading.Event):
    """Holds the server's answers until the test has seen what it came for."""

    def then(self, answer):
        async def held(_):
            while not self.is_set():
                await asyncio.sleep(0.01)
            return answer

        return held


def half_of_forty(model):
    gate = Gate()
    model.script(FORTY, repl("RETURN(len(found))"))
    model.sub = lambda seen: f"echo {seen.prompt}" if int(seen.prompt[5:]) < 20 else gate.then("late")
    return gate


def answer(tab):
    return tab.page.locator(".rlm > .rlm-result .rlm-answer pre")


def status(tab):
    return tab.page.locator(".rlm > .rlm-head .rlm-status")


@pytest.mark.parametrize("app", ["lab", "notebook"])
def test_sub_calls_appear_while_the_cell_runs(start, model, app):
    gate = half_of_forty(model)
    tab = start("rlm('Count them')", app=app)
    expect(tab.widget.locator(".rlm-grid .rlm-done")).to_have_count(20)
    expect(tab.widget).to_contain_text("20 of 40 prompts answered")
    tab.widget.get_by_role("option").nth(3).click()
    expect(tab.widget.locator(".rlm-chosen")).to_contain_text("echo item 3")
    tab.widget.get_by_text("Sent to the model").click()
    expect(tab.widget.locator("[data-ask=messages] dd").last).to_have_text(model.turns[0].prompt)
    expect(status(tab)).to_have_text("Running")
    gate.set()
    expect(answer(tab)).to_have_text("40")


@pytest.mark.parametrize("turn", [HANG, repl("print('spinning')\nwhile True: pass")], ids=["request", "loop"])
def test_stop_ends_a_busy_run(start, model, turn):
    model.script(turn)
    tab = start("rlm.run('Never').status")
    expect(tab.widget.locator(".rlm-iteration" if turn is HANG else ".rlm-outputs")).to_be_visible()
    tab.button("Stop").click()
    expect(tab.page.locator(".jp-OutputArea-executeResult")).to_contain_text("interrupted")
    expect(status(tab)).to_have_text("Stopped")


def test_a_reply_shows_as_it_streams(start, model):
    model.script(Say("Here goes.\n" + repl("import this\n" * 100_000), reasoning="Hmm.", pace=0.05))
    tab = start("rlm.run('Endless').status")
    expect(tab.widget.locator(".rlm-code .rlm-keyword").nth(2)).to_have_text("import")
    expect(tab.widget.get_by_text("Hmm.")).to_be_hidden()
    tab.widget.get_by_text("Reasoning").click()
    expect(tab.widget.get_by_text("Hmm.")).to_be_visible()


def test_pause_holds_the_next_block_and_a_note_reaches_the_model(start, model):
    gate = Gate()
    model.script(gate.then(repl("open('ran', 'w').close()")), repl("RETURN(1)"))
    tab = start("run = rlm.run('Wait')", "run.replay(quiet=True).iterations[1].notes")
    until(lambda: model.turns)
    tab.button("Pause").click()
    expect(status(tab)).to_have_text("Paused")
    gate.set()
    expect(tab.widget.locator(".rlm-code")).to_contain_text("close()")
    tab.widget.get_by_label("A note").press_sequentially("dd: mind the dates")  # dd deletes a cell.
    tab.page.keyboard.press("Enter")
    expect(tab.widget.locator(".rlm-note")).to_contain_text("dd: mind the dates")
    assert not (tab.lab.folder / "ran").exists()
    tab.button("Continue").click()
    expect(tab.page.locator(".jp-OutputArea-executeResult")).to_contain_text("['dd: mind the dates']")
    assert "A note from the user: dd: mind the dates" in model.turns[1].prompt


def test_step_mode_runs_edits_and_skips_blocks(start, model):
    model.script(repl("x = 1"), repl("x = 'skipped'"), repl("RETURN(x)"))
    tab = start("run = rlm.run('Step', step=True)", "run.replay(quiet=True).value")
    editor = tab.widget.get_by_label("The block to run")
    expect(editor).to_have_value("x = 1")
    editor.fill("x = 6 * 7")
    editor.press("Shift+Enter")
    expect(editor).to_have_value("x = 'skipped'")
    expect(editor).to_be_focused()
    tab.page.keyboard.press("Tab")
    tab.page.keyboard.press("Tab")
    expect(tab.button("Skip")).to_be_focused()
    tab.page.keyboard.press("Enter")
    expect(editor).to_have_value("RETURN(x)")
    tab.button("Run").click()
    expect(answer(tab)).to_have_text("42")
    expect(tab.widget.locator(".rlm-iteration > summary .rlm-badge")).to_have_text(["edited", "skipped"])
    expect(tab.page.locator(".jp-OutputArea-executeResult")).to_contain_text("42")


def test_step_mode_is_entered_from_a_pause_and_left_again(start, model):
    gate = Gate()
    model.script(gate.then(repl("x = 1")), repl("x += 1"), repl("RETURN(x)"))
    tab = start("rlm('Midway')")
    until(lambda: model.turns)
    for name in ("Pause", "Step"):
        tab.button(name).click()
    expect(status(tab)).to_have_text("Running")
    gate.set()
    tab.button("Run and stop asking").click()
    expect(answer(tab)).to_have_text("2")


def test_calls_are_filtered_and_walked_by_keyboard(start, model):
    model.sub = lambda seen: Status(400, "no good") if seen.prompt.endswith("77") else "fine"
    tab = start("found = llm_batch([f'item {n}' for n in range(1000)])")
    tab.wait_until_done()
    marks, chosen = tab.widget.get_by_role("option"), tab.widget.locator(".rlm-chosen")
    expect(tab.widget).to_contain_text("990 of 1,000 prompts answered, 10 failed")
    assert 0 < marks.count() < 1000
    tab.widget.get_by_role("listbox").press("End")
    expect(chosen).to_contain_text("item 999")
    expect(chosen).to_contain_text("slot 999")
    expect(marks.last).to_have_attribute("title", "Slot 999: done")
    for key in ("Tab", "Tab", "Space"):
        tab.page.keyboard.press(key)
    expect(marks).to_have_count(10)
    tab.widget.get_by_role("searchbox").fill("ITEM 3")
    expect(marks).to_have_count(1)
    tab.widget.get_by_role("listbox").press("ArrowRight")
    expect(chosen).to_contain_text("item 377")
    expect(chosen).to_contain_text("no good")


def test_folds_and_scrolling_survive_updates_and_the_end(start, model):
    gate = Gate()
    model.script(repl("for n in range(200): print(n)"), gate.then(repl("y = 2")), repl("RETURN(y)"))
    tab = start("rlm('Scroll')")
    first, second = (tab.widget.locator(f"[data-number='{number}']") for number in (1, 2))
    expect(second).to_have_attribute("open", "")
    second.locator("> summary").click()
    first.get_by_label("Copy the code").press("Enter")
    expect(first).to_contain_text("Copied")
    assert tab.page.evaluate("navigator.clipboard.readText()") == "for n in range(200): print(n)"
    output = first.locator(".rlm-outputs pre")
    output.evaluate("pre => new Promise(done => { pre.onscroll = done; pre.scrollTop = 300 })")
    gate.set()
    tab.wait_until_done()
    expect(answer(tab)).to_have_text("2")
    assert (first.get_attribute("open"), second.get_attribute("open")) == ("", None)
    assert output.evaluate("pre => pre.scrollTop") == 300


def test_children_nest_in_place(start, model):
    parent = repl("RETURN(sum(rlm_batch([f'Part {n}' for n in range(10)], max_depth=1, returns=int)))")
    model.script(parent)
    model.sub = lambda seen: "3"
    tab = start("rlm('Whole', max_depth=1)")
    expect(answer(tab)).to_have_text("30")
    tab.widget.locator(".rlm-iteration > summary").click()
    for child in ("Part 0", "Part 9"):
        row = tab.widget.locator(".rlm-row", has_text=child)
        row.locator("> summary").click()
        row.get_by_role("option").click()
        expect(row.locator(".rlm-chosen")).to_contain_text(child)
    tab.widget.get_by_text("Timeline").click()
    expect(tab.widget.locator(".rlm-stretch")).to_have_count(11)


def test_a_reloaded_page_picks_up_a_run_under_way(start, model):
    gate = half_of_forty(model)
    tab = start("rlm('Count them')")
    expect(tab.widget).to_contain_text("20 of 40 prompts answered")
    until(lambda: WIDGET not in tab.save().cells[1].outputs[0].data)
    tab.page.reload()
    expect(tab.widget).to_contain_text("20 of 40 prompts answered")
    tab.button("Pause").click()
    expect(status(tab)).to_have_text("Paused")
    gate.set()
    expect(tab.widget).to_contain_text("40 of 40 prompts answered")
    expect(status(tab)).to_have_text("Paused")
    tab.button("Continue").click()
    expect(answer(tab)).to_have_text("40")


def test_a_saved_notebook_shows_the_run_after_a_reload_and_with_no_kernel(start, model):
    half_of_forty(model).set()
    tab = start("run = rlm.run('Count them')", "rlm.load(run.id)")
    tab.wait_until_done()
    expect(tab.widget).to_have_count(2)
    tab.save()
    assert WIDGET not in tab.path.read_text()
    tab.page.reload()
    expect(tab.widget).to_have_count(2)
    tab.page.goto("about:blank")
    tab.lab.stop_kernels()
    tab.visit()
    expect(answer(tab)).to_have_text(["40", "40"])
    expect(tab.widget).to_have_count(0)
    expect(tab.page.locator(".jp-Notebook")).not_to_contain_text("model not found")
    explorer = tab.page.locator(".rlm").last
    explorer.get_by_role("radio", name="All").press("ArrowRight")
    expect(explorer.locator("[data-number='1'] .rlm-code")).to_be_visible()
    expect(explorer.locator("[data-number='2']")).to_be_hidden()


def test_an_old_explorer_falls_back_to_its_static_picture(start, model):
    model.script(repl("RETURN(7)"))
    tab = start("run = rlm.run('Old')")
    tab.wait_until_done()
    expect(tab.widget).to_have_count(1)
    more = "from IPython.utils.capture import capture_output\nwith capture_output(): display(*[run] * 20)"
    tab.page.evaluate(f"code => void {browser.KERNEL}.requestExecute({{ code }})", more)
    expect(tab.widget).to_have_count(0)
    expect(answer(tab)).to_have_text("7")


def test_markup_from_models_and_data_stays_text(start, model):
    markup = "</pre><img src=x onerror='window.hit=1'><script>window.hit=1</script><b id=bold>$x^2$</b>"
    code = f"text = {markup!r}\nprint(text)\nllm(text)\nimport IPython\nIPython.display.HTML(text)"
    model.script(Say(f"{markup}\n{repl(code)}", reasoning=markup), repl("RETURN(text)"))
    tab = start(f"run = rlm.run({markup!r})", "from IPython.display import HTML\nHTML(run._repr_html_())")
    tab.wait_until_done()
    expect(answer(tab)).to_have_text([markup, markup])
    tab.widget.locator(".rlm-iteration > summary").first.click()
    tab.widget.get_by_role("option").click()
    expect(tab.widget.locator(".rlm-chosen")).to_contain_text(f"echo {markup}")
    expect(tab.page.locator(".rlm :is(img, script, #bold, mjx-container)")).to_have_count(0)
    assert tab.page.evaluate("window.hit") is None


def test_a_stock_kernel_shows_progress_without_dead_controls(start, model):
    gate = half_of_forty(model)
    tab = start("rlm('Count them')", kernel="python3")
    expect(tab.widget.locator(".rlm-grid .rlm-done")).to_have_count(20)
    expect(tab.widget).to_contain_text("interrupt the kernel")
    expect(tab.button("Stop")).to_have_count(0)
    gate.set()
    expect(answer(tab)).to_have_text("40")
    tab.widget.locator(".rlm-iteration > summary").first.click()
    tab.widget.get_by_role("option").nth(3).click()
    expect(tab.widget.locator(".rlm-chosen")).to_contain_text("echo item 3")


TICKETS = """import typing
Topic = typing.Literal["refund", "other"]
tickets = [f'Ticket {n}: ' + ('refund the "Pro" plan' if n % 4 == 0 else 'hello') for n in range(200)]"""
COUNT = repl("topics = llm_map('Topic?', context, returns=Topic)\nRETURN(topics.count('refund'))")


def topics(seen):
    def topic(text):
        return "refund" if "refund the" in text else "other"

    return "\n".join(f"{id} {topic(text)}" for id, text in seen.records.items()) or topic(seen.prompt)


def indexes(widget):
    return widget.locator("[data-row] > th")


def bar(widget, label):
    return widget.locator(f"[data-label='{label}']")


def test_records_are_filtered_sorted_paged_and_opened(start, model):
    model.sub = topics
    tab = start(TICKETS, "labels = llm_map('Topic?', tickets, returns=Topic)")
    tab.wait_until_done()
    widget = tab.widget
    expect(bar(widget, "refund")).to_contain_text("50 25%")
    bar(widget, "refund").click()
    tab.button("Next page").click()
    expect(indexes(widget)).to_have_text([str(n) for n in range(40, 80, 4)])
    for order in ("ascending", "descending"):
        tab.button("Sort by index").click()
        expect(widget.locator(f"[aria-sort={order}]")).to_be_visible()
    widget.get_by_label("Search 200").press_sequentially('96: refund the "pro" plan')
    expect(indexes(widget)).to_have_text(["196", "96"])
    tab.button("96").press("Enter")
    marks = widget.locator(".rlm-opened mark")
    expect(marks).to_contain_text(["Ticket 96: refund", "refund"])
    expect(marks.first).to_be_in_viewport()
    widget.get_by_text("3 calls").click()
    widget.locator(".rlm-grid .rlm-mark").last.click()
    expect(widget.locator(".rlm-chosen")).to_contain_text("Ticket 199")


def test_a_filter_follows_a_running_map_and_a_correction_reaches_its_code(start, model):
    gate = Gate()
    model.script(COUNT)
    model.sub = lambda seen: topics if "Ticket 0:" in seen.prompt else gate.then(topics)
    tab = start(TICKETS, "rlm('Refunds?', tickets)")
    expect(bar(tab.widget, "refund")).to_contain_text("23 ")
    bar(tab.widget, "refund").click()
    expect(tab.widget.locator(".rlm-pager")).to_contain_text("of 23 found")
    tab.widget.get_by_label("answer of 4", exact=True).select_option(label="other")
    expect(tab.widget.locator(".rlm-pager")).to_contain_text("of 23 found")
    expect(bar(tab.widget, "refund")).to_contain_text("22 ")
    gate.set()
    expect(answer(tab)).to_have_text("49")
    expect(tab.widget.locator(".rlm-pager")).to_contain_text("of 50 found")
    expect(tab.widget.locator(".rlm-news")).to_contain_text("1 correction came during the run")


def test_a_label_from_the_keyboard_is_stored_on_enter_or_leaving_and_its_row_stays(start, model):
    model.sub = topics
    made = "labels = llm_map('Topic?', tickets, returns=typing.Literal['refund', 'negative', 'neutral', 'other'])"
    tab = start(TICKETS, made)
    tab.wait_until_done()
    widget, keys = tab.widget, tab.page.keyboard
    bar(widget, "refund").click()
    expect(indexes(widget).nth(1)).to_have_text("4")
    four, eight = (widget.get_by_label(f"answer of {row}", exact=True) for row in (4, 8))
    four.press_sequentially("neutral")
    expect(widget.locator(".rlm-said")).to_contain_text("Not stored yet")
    keys.press("Enter")
    expect(widget.locator(".rlm-said")).to_have_text("Stored “neutral” as the answer of 4.")
    expect(widget.locator("[data-row='4']")).to_contain_text("corrected")
    expect(four).to_be_focused()
    for key in ("ArrowDown", "Escape"):
        eight.press(key)
    expect(eight).to_have_value("0")
    for key in ("ArrowDown", "ArrowDown", "ArrowDown", "Tab"):
        keys.press(key)
    expect(widget.locator(".rlm-said")).to_have_text("Stored “other” as the answer of 8.")
    stored = "".join(path.read_text() for path in tab.lab.folder.glob("rlm-labels/*.jsonl"))
    assert '"value": "neutral"' in stored and '"value": "negative"' not in stored
    widget.get_by_label("Search 200").fill("Ticket")
    expect(indexes(widget).nth(1)).to_have_text("12")


@pytest.mark.parametrize("end", ["restart", "shutdown", "death"])
def test_widgets_say_when_their_kernel_is_gone_and_not_when_it_reconnects(start, model, end):
    model.sub = topics
    model.script(HANG)
    made = "import os\nopen('pid', 'w').write(str(os.getpid()))\nlabels = llm_map('Topic?', tickets, returns=Topic)"
    tab = start(TICKETS, made, "labels.audit(8)", "rlm.run('Never')")
    expect(tab.button("Stop")).to_be_visible()
    if end == "restart":
        tab.page.evaluate(f"{browser.KERNEL}.reconnect()")
        tab.widget.get_by_label("answer of 1", exact=True).select_option(label="refund")
        expect(tab.widget.locator(".rlm-said")).to_contain_text("Stored")
        expect(tab.widget.locator(".rlm-gone")).to_have_count(0)
    tab.widget.get_by_label("answer of 0", exact=True).press("ArrowDown")
    if end == "restart":
        tab.page.evaluate(f"void {browser.KERNEL}.restart()")
    elif end == "shutdown":
        tab.lab.stop_kernels()
    else:
        os.kill(int((tab.lab.folder / "pid").read_text()), signal.SIGKILL)
    expect(tab.widget.locator(".rlm-gone")).to_contain_text(
        ["run the cell again", ".audit(8)", "').resume()"]
    )
    expect(tab.widget.get_by_label("answer of 0", exact=True)).to_have_value("0")
    expect(tab.widget.locator(":is(button, select, input):enabled:visible")).to_have_count(0)
    expect(tab.widget.last).not_to_contain_text("Running")


@pytest.mark.parametrize("kernel", ["rlm", "python3"])
def test_a_correction_in_place_is_recomputed_and_saved(start, model, kernel):
    model.script(COUNT)
    model.sub = topics
    tab = start(TICKETS, "id = rlm.run('Refunds?', tickets, quiet=True).id\nrlm.load(id)", kernel=kernel)
    tab.wait_until_done()
    sent = len(model.requests)
    tab.widget.locator(".rlm-iteration > summary").click()
    for row, said in (("1", "1 correction came"), ("2", "2 corrections came")):
        tab.widget.get_by_label(f"answer of {row}", exact=True).select_option(label="refund")
        expect(tab.widget.locator(".rlm-news")).to_contain_text(f"{said} after this answer")
    tab.widget.get_by_label("Only corrected").check()
    expect(indexes(tab.widget)).to_have_text(["1", "2"])
    tab.button("Recompute").click()
    expect(answer(tab)).to_have_text(["50", "52"])
    until(lambda: "Recomputed answer" in tab.save().cells[2].outputs[-1].data["text/html"])
    expect(indexes(tab.widget)).to_have_text(["1", "2"])
    assert len(model.requests) == sent


def test_a_later_cell_updates_the_widget_of_the_batch_that_it_mends(start, model):
    def fails_at_first(seen):
        failing = "Ticket 7:" in seen.prompt and len(model.subs) <= 200
        return Status(400, "no good") if failing else topics

    model.sub = fails_at_first
    made = "labels = llm_map('Its topic?', tickets, returns=Topic, per_call=1)"
    tab = start(TICKETS, made, "_ = labels.retry().correct({0: 'other'})")
    tab.wait_until_done()
    expect(tab.widget.locator(".rlm-grow")).to_have_text(["200 of 200 records answered, 1 corrected"] * 2)
    expect(tab.widget.first.get_by_label("answer of 0", exact=True)).to_have_value("1")
    saved = tab.save().cells[2].outputs[-1].data["text/plain"]
    assert saved == "llm_map: 200 of 200 records answered, 1 corrected; other 151, refund 49"


def test_a_table_answer_pages_and_wraps_and_its_markup_stays_text(start, model):
    texts = "['https://example.com/' + 'a1' * 90, *(f'<img src=x id=hit> {n}' for n in range(1, 500))]"
    model.script(repl(f"import pandas\nRETURN(pandas.DataFrame({{'text': {texts}}}))"))
    tab = start("run = rlm.run('Table')")
    tab.wait_until_done()
    tab.page.set_viewport_size({"width": 700, "height": 1000})
    rows = tab.widget.locator(".rlm-rows")
    expect(rows.locator("td").first).to_have_css("text-align", "left")
    assert rows.evaluate("rows => rows.scrollWidth <= rows.clientWidth")
    tab.button("Last page").click()
    expect(indexes(tab.widget).last).to_have_text("499")
    tab.widget.get_by_label("Search 500 rows").fill("hit> 321")
    expect(rows.locator("td")).to_have_text(["<img src=x id=hit> 321"])
    expect(tab.page.locator("#hit")).to_have_count(0)


def test_images_show_as_thumbnails_and_quotes_in_their_surroundings(start, model, tmp_path):
    from PIL import Image

    (folder := tmp_path / "invoices").mkdir()
    (folder / "a.txt").write_text("Maple Bakery\nThe total is 12.50, due in <b>May</b>.\nThank you")
    Image.linear_gradient("L").save(folder / "b.png")
    quote = "found = llm_map('Quote the total.', [context['a.txt']], returns=Quote)"
    model.script(repl(f"{quote}\nllm_map('What is it?', [context['b.png']])\nRETURN(found[0])"))
    model.sub = lambda seen: "A gradient" if seen.images else '{"value": "total is 12.50"}'
    tab = start(f"import pathlib\n_ = rlm('What is due?', pathlib.Path({str(folder)!r}))")
    result = tab.page.locator(".rlm > .rlm-result")
    expect(result.locator("mark")).to_have_text("total is 12.50")
    expect(result).to_contain_text("a.txt:2")
    tab.wait_until_done()
    tab.page.locator(".rlm-iteration > summary").click()
    expect(tab.page.locator("td > .rlm-thumbnails img")).to_be_visible()
    tab.page.get_by_title("Open this row").last.click()
    expect(tab.page.locator(".rlm-opened .rlm-thumbnails img")).to_have_js_property("naturalWidth", 256)
