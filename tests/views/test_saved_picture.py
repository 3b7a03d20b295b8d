"""What the static picture of a run holds. Replies are scripted."""

import json
from html.parser import HTMLParser

import pytest

from loopback import Say, Status, repl
from rlm_kernel import Scripted, rlm


class Page(HTMLParser):
    """A run's HTML as its text, tags and attribute names."""

    def __init__(self, run):
        super().__init__()
        self.html, self.text, self.tags, self.attributes = run._repr_html_(), "", [], set()
        self.feed(self.html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += "" if self.lasttag == "style" else data


def test_the_answer_comes_before_the_work_that_led_to_it(server):
    code = "rows = [1, 2, 3]\nprint('seen', len(rows))\n1 / 0"
    server.script(
        Say(f"A look first.\n{repl(code)}", reasoning="Let me ponder."), repl("RETURN(sum(rows) * 111)")
    )
    run = rlm.run("Add them up")
    text = Page(run).text
    order = [
        "Answered",
        "Add them up",
        "666",
        "Let me ponder.",
        code,
        "seen 3",
        "ZeroDivisionError",
        "3 items",
    ]
    assert sorted(order, key=text.index) == order
    assert f"{run.usage.root.tokens:,}" in text
    assert "of $5.00" in text
    assert f"Trace .rlm/{run.id}" in text
    assert all(sent in text for sent in server.turns[-1].texts if "```" not in sent)


def test_a_loaded_run_is_drawn_like_the_live_one(server):
    server.script(repl("found = llm_batch(['a', 'b'])"), repl("RETURN(list(found))"))
    run = rlm.run("Twice")
    assert Page(rlm.load(run.id)).html == Page(run).html


def test_a_table_and_a_plot_are_shown_as_such(server):
    plot = "import matplotlib.figure\nfigure = matplotlib.figure.Figure()\nfigure.gca().plot([1, 2])\nfigure"
    server.script(repl(plot), repl("import pandas\nRETURN(pandas.DataFrame({'n': range(30)}))"))
    page = Page(rlm.run("Tabulate"))
    assert 'src="data:image/png;base64,' in page.html
    assert "<th>19</th><td>19</td>" in page.html
    assert "The start of 30 rows and 1 column" in page.text


def test_failed_calls_come_first_with_their_cause(server):
    server.sub = lambda seen: Status(400, "too rude") if seen.prompt == "item 99" else "fine"
    server.script(repl("RETURN(len(llm_batch([f'item {n}' for n in range(100)])))"))
    text = Page(rlm.run("Many")).text
    assert "99 of 100 prompts answered, 1 failed" in text
    assert text.index("too rude") < text.index("item 99") < text.index("item 0")


def test_the_figures_of_a_large_tree_are_those_of_its_usage(server):
    server.sub = lambda seen: Status(400) if seen.prompt == "150" else "fine"
    server.script(repl("llm_batch([str(n) for n in range(300)])\nRETURN(rlm('A child'))"))
    run = rlm.run("Large", max_depth=1)
    for text in (Page(run).text, Page(run).text):
        assert f"Sub-calls301 of 1,000Root tokens{run.usage.root.tokens:,}" in text
        assert f"Sub tokens{run.usage.sub.tokens:,}Cost${run.usage.total.cost:.4f}" in text
        assert "299 done 1 failed" in text


def test_llm_map_counts_records_and_a_loop_of_calls_is_one_grid(server):
    server.script(repl("llm_map('Say it', ['a', 'b', 'c'], per_call=1)\nRETURN([llm(c) for c in 'abcdef'])"))
    text = Page(rlm.run("Both")).text
    assert "3 of 3 records answered" in text
    assert "6 of 6 prompts answered" in text


def test_remarks_stand_beside_the_result():
    run = rlm.run("Rebind", model=Scripted([repl("mine = 2\nRETURN(mine)")]), namespace={"mine": 1})
    text = Page(run).text
    assert run.notices[0] in text
    assert "yours: mine. undo() puts them back." in text


def test_a_replay_is_marked_and_says_where_it_departed(server):
    server.script(repl("import os\nRETURN(llm('a') + os.urandom(8).hex())"))
    again = rlm.run("Vary").replay()
    text = Page(again).text
    assert again.departure in text
    assert "replayed" in text
    assert "1 reused" in text


def test_an_unknown_cost_is_not_shown_as_zero(server):
    server.script(Say(repl("RETURN(1)"), usage=False))
    assert "Costunknown" in Page(rlm.run("Unmetered")).text


def test_a_batch_and_a_call_with_no_price_say_what_is_unknown(kernel, server):
    done = kernel.run("_ = llm_batch(['a'], price=None)")
    html = done.of("update_display_data")[-1]["data"]["text/html"]
    assert html.count("out · cost unknown<") == 2 and "· unknown" not in html


def test_markup_stays_text(server):
    markup = '"><script>1</script><iframe onload=1></style></textarea>'
    frame = "pandas.DataFrame({text: [text]}, index=[text])"
    code = f"import pandas\ntext = {markup!r}\nprint(text)\nllm(text, system=text)"
    code += "\nrlm(text)\nraise OSError(text)"
    server.script(Say(f"{markup}\n{repl(code)}", reasoning=markup), repl(f"RETURN({frame})"))
    page = Page(rlm.run(markup, markup, max_depth=1))
    assert page.text.count(markup) > 10
    assert not {"script", "iframe"} & set(page.tags)
    assert not [name for name in page.attributes if name.startswith("on")]


@pytest.mark.full_size
def test_a_huge_run_still_fits_a_saved_notebook(server):
    noisy = repl("print('é<\\n' * 6000)\nfound = llm_batch(['<' * 3000] * 10)")
    server.script(*[noisy] * 39, repl("RETURN('the' + ' end')"))
    page = Page(rlm.run("Noise", max_iterations=40, max_cost=None))
    assert len(json.dumps(page.html.splitlines(), indent=6)) < 1_000_000
    assert "the end" in page.text
    assert page.html.count('class="rlm-iteration"') == 40


def test_a_string_that_calls_itself_markup_is_still_text():
    code = "class Safe(str):\n    def __html__(self): return self\nRETURN(Safe('<script>go()</script>'))"
    page = Page(rlm.run("Go.", model=Scripted([repl(code)])))
    assert "script" not in page.tags and "<script>go()</script>" in page.text
