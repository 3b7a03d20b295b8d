"""The records view, driven by the messages that its scripts send to a real kernel. Replies are scripted."""

import json
import re
from html import unescape
from pathlib import Path

import nbformat
import pytest

from helpers import until
from loopback import Status, repl
from rlm_kernel import rlm
from rlm_kernel.cli.traces import find_run

TOPIC = "import typing\nTopic = typing.Literal['refund', 'other']\n"
TICKETS = [f"Ticket {n}: " + ('refund the "Pro" plan' if n % 4 == 0 else "hello") for n in range(100)]
MAP = TOPIC + "topics = llm_map('Topic?', context, returns=Topic)\n"
COUNT = repl(MAP + "RETURN(sum(type(each) is str and each == 'refund' for each in topics))")


def topic(text):
    return "refund" if "refund the" in text else "other"


def topics(seen):
    return "\n".join(f"{id} {topic(text)}" for id, text in seen.records.items()) or topic(seen.prompt)


def but_ticket_97(seen):
    if seen.records:
        return "\n".join(f"{id} {'?' if '97' in text else topic(text)}" for id, text in seen.records.items())
    return Status(400, "no good")


def words(html):
    return " ".join(unescape(re.sub(r"(?s)<style>.*?</style>|<[^>]*>", " ", html)).split())


def rows(html):
    return [int(row) for row in re.findall(r'data-row="(\d+)"', html)]


def marks(html):
    return [unescape(text) for text in re.findall(r"(?s)<mark>(.*?)</mark>", html)]


class Widget:
    """Runs a cell, and stands in for the page of the last widget that it made."""

    def __init__(self, kernel, code):
        self.kernel, self.sections, self.done = kernel, {}, kernel.run(code)
        assert self.done.ok, self.done.reply
        opened = self.done.of("comm_open")
        self.comm = [each["comm_id"] for each in opened if "picture" in each["data"]["state"]][-1]
        self.send(action="hello")
        self.shows("")

    @property
    def html(self):
        return "".join(self.sections.values())

    def send(self, **content):
        message = {"comm_id": self.comm, "data": {"method": "custom", "content": content}}
        self.kernel.client.shell_channel.send(self.kernel.client.session.msg("comm_msg", message))

    def receive(self):
        while (content := self.kernel.client.get_iopub_msg(timeout=60)["content"]).get(
            "comm_id"
        ) != self.comm:
            pass
        message = content["data"]["content"]
        if "order" in message:
            self.sections = {
                key: (self.sections | message["sections"]).get(key, "") for key in message["order"]
            }
        return message

    def shows(self, text):
        while not self.sections or text not in words(self.html):
            self.receive()
        return words(self.html)

    def ask(self, what, of="table", **details):
        self.send(ask=what, id=re.search(f'data-{of}="(.*?)"', self.html)[1], request=1, **details)
        return until(lambda: "request" in (message := self.receive()) and message)["answer"]

    def page(self, **query):
        return self.ask("rows", query=query)


@pytest.fixture
def run(kernel, server):
    server.script(COUNT)
    server.sub = but_ticket_97
    return Widget(kernel, f"run = rlm.run('Refunds?', {TICKETS})")


def test_rows_are_searched_filtered_sorted_and_paged_in_the_kernel(run):
    assert "refund 25 25% other 74 75%" in words(run.html)
    assert rows(run.html) == list(range(10))
    assert rows(run.page(page=99)) == list(range(90, 100))
    assert rows(run.page(text='6: refund THE "Pro" plan')) == [16, 36, 56, 76, 96]
    assert rows(run.page(label="refund", labelled=2, sort=0, descending=True, page=2)) == [16, 12, 8, 4, 0]
    assert rows(run.page(sort=2, page=9))[-1] == rows(run.page(sort=2, descending=True, page=9))[-1] == 97
    assert "no good" in words(failed := run.page(only="failed", opened=97))
    assert rows(failed) == [97]
    assert run.ask("find", of="grid", text='Ticket 92: refund the "Pro" plan') == [1]


def test_a_corrected_row_keeps_its_place_in_a_filter_and_an_order(run):
    queries = [{"label": "refund", "labelled": 2}, {"sort": 2, "descending": True}, {"text": "refund"}]
    before = [rows(run.page(**query)) for query in queries]
    run.ask("correct", row=4, column=2, choice=1)
    assert [rows(run.page(**query, held=[[4, 2, 0]])) for query in queries] == before
    assert 4 not in rows(run.page(**queries[0])) + rows(run.page(**queries[1]))


@pytest.mark.full_size
def test_a_record_is_searched_across_spacing_and_shown_without_its_index_and_in_its_direction(kernel, server):
    server.sub = topics
    texts = ["The kettle.\r\n  I want it", "The kettle.", "שלום עולם!"]
    frame = f"pandas.DataFrame({{'text': {texts}, 'n': 1}}, pandas.Index(['R1', 'R2', 'R3'], name='id'))"
    widget = Widget(kernel, f"{TOPIC}import pandas\n_ = llm_map('Topic?', {frame}, returns=Topic)")
    assert marks(found := widget.page(text="KETTLE. i want")) == ["kettle.\n  I want"] and rows(found) == [0]
    assert not rows(widget.page(text="R2 text")) and rows(widget.page(text="kettle. ")) == [0, 1]
    assert "R2 text: The kettle. · n: 1" in words(widget.html) and "id: R2" not in widget.html
    assert "id: R2" in widget.page(opened=1)
    assert "text: <bdi>שלום <mark>עולם</mark>!</bdi> · n: " in widget.page(text="עולם")


@pytest.mark.full_size
def test_a_run_from_a_notebook_says_only_of_new_corrections_that_they_are_not_in_it(run, kernel):
    run.ask("correct", row=1, column=2, choice=0)
    loaded = Widget(kernel, "rlm.load(run.save('kept.ipynb'))")
    assert "1 corrected" in loaded.html and not re.search("on disk|not written", loaded.html)
    loaded.ask("correct", row=2, column=2, choice=0)
    assert "save() the run" in loaded.shows("not written to kept.ipynb")


@pytest.mark.full_size
def test_retries_for_one_reason_are_one_line_and_failures_point_to_retry(kernel, server):
    server.script(*[Status(429, "slow down", {"retry-after": "0"})] * 3, repl("RETURN(1)"))
    shown = words(rlm.run("Go.")._repr_html_())
    assert shown.count("Retried") == 1 and "Retried 3 times" in shown
    server.sub = but_ticket_97
    widget = Widget(kernel, f"context = {TICKETS}\n{MAP}")
    assert ".retry() asks again for the 1 with no answer" in words(widget.html)


def test_a_correction_reaches_the_batch_the_journal_and_the_notebook(run, kernel):
    assert run.ask("correct", row=97, column=2, choice=0) == ""
    assert "refund 26" in run.shows("1 correction came after this answer")
    assert kernel.value("topics[97], rlm.load(run.id).batches[0][97]") == "('refund', 'refund')"
    until(lambda: "1 correction came after" in next(Path(".rlm").glob("*/trace.ipynb")).read_text())


def test_recompute_makes_no_call_and_leaves_the_latest_run_and_batch_alone(run, kernel, server):
    sent = len(server.requests)
    kernel.value("batch = rlm.last_batch")
    for row, value in ((1, 26), (2, 27)):
        run.ask("correct", row=row, column=2, choice=0)
        run.send(action="recompute")
        run.shows(f"Recomputed answer int {value}")
    assert kernel.value("run.value, rlm.last is run, rlm.last_batch is batch") == "(25, True, True)"
    assert repr(find_run(None, None).id) == kernel.value("run.id") and len(rlm.runs()) == 1
    assert len(server.requests) == sent


@pytest.mark.full_size
def test_recompute_gives_the_new_answer_to_the_magics_variable(kernel, server):
    server.script(COUNT)
    server.sub = topics
    kernel.value(f"tickets = {TICKETS}")
    widget = Widget(kernel, "%%rlm tickets -o refunds\nRefunds?")
    widget.ask("correct", row=1, column=2, choice=0)
    widget.send(action="recompute")
    widget.shows("Recomputed answer int 26")
    assert kernel.value("refunds") == "26"


def test_recompute_says_when_it_needs_a_call_that_was_never_made(kernel, server):
    server.script(repl(MAP + "RETURN(llm(f'Explain {topics.count(\"refund\")}'))"))
    server.sub = topics
    widget, sent = Widget(kernel, f"run = rlm.run('Why?', {TICKETS})"), len(server.requests)
    widget.ask("correct", row=1, column=2, choice=0)
    widget.send(action="recompute")
    advice = re.search(r"rlm\.load\S+\)", widget.shows("needs a call that was never made"))[0]
    assert len(server.requests) == sent
    server.script(repl(MAP + "RETURN(llm(f'Explain {topics.count(\"refund\")}'))"))
    kernel.value(advice)
    assert [seen.prompt for seen in server.requests[sent:] if not seen.is_turn] == ["Explain 26"]


@pytest.mark.full_size
def test_a_widget_whose_run_was_collected_still_takes_corrections(kernel, server):
    server.script(COUNT, repl("RETURN(0)"))
    server.sub = topics
    widget = Widget(kernel, f"rlm('Refunds?', {TICKETS}, namespace={{}})")
    widget.page(text="hello")
    kernel.value("import gc, weakref\nalive = weakref.ref(rlm.last)\nrlm('Other', quiet=True)")
    kernel.value("len(llm_batch(['It takes the place of rlm.last_batch.']))")
    assert kernel.value("gc.collect()\nalive() is None") == "True"
    widget.ask("correct", row=1, column=2, choice=0)
    widget.send(action="recompute")
    assert "Answer int 25" in widget.shows("Recomputed answer int 26")


def test_a_late_retry_shows_its_batch_alone_and_mends_the_picture_of_the_run(run, kernel, server):
    server.sub = topics
    retry = Widget(kernel, "_ = topics.retry()")
    assert "100 of 100 records answered" in words(retry.html)
    assert "Refunds?" not in words(retry.html)
    assert "slot 97" in words(retry.ask("call", of="grid", position=3, alone=True))
    (first,) = run.done.of("display_data")
    updates = retry.done.of("update_display_data")
    (picture,) = (each["data"] for each in updates if each["transient"] == first["transient"])
    for text in (words(picture["text/html"]), picture["text/plain"]):
        assert text.count("100 of 100 records answered") == 1
        assert "1 answer from a retry came after this answer" in text


def test_fields_are_columns_and_one_is_corrected_only_as_the_type_allows(kernel, server):
    code = """import enum, pydantic
class Size(enum.Enum):
    SMALL, LARGE = 1, 2
class Ticket(pydantic.BaseModel):
    size: Size
    urgent: bool
    @pydantic.model_validator(mode="after")
    def check(self):
        assert self.size is Size.LARGE or not self.urgent, "only large ones are urgent"
        return self
found = llm_map("Sort", [{"text": "same"}] * 3, returns=Ticket)"""
    value = {"size": "SMALL", "urgent": False}
    server.sub = lambda seen: json.dumps({"results": [{"id": id, "value": value} for id in seen.records]})
    widget = Widget(kernel, code)
    assert "index record size urgent 0 text: same" in words(widget.html)
    second = [*server.subs[0].records][1]
    assert marks(widget.page(opened=1)) == [
        f'{second} {{"text": "same"}}',
        json.dumps({"id": second, "value": value}),
    ]
    assert "only large ones are urgent" in widget.ask("correct", row=1, column=3, choice=0)
    assert widget.ask("correct", row=1, column=2, choice=1) == ""
    widget.shows("size SMALL 0 0% LARGE 3 100%")  # Identical records share a person's label.
    assert kernel.value("found[1]") == "Ticket(size=<Size.LARGE: 2>, urgent=False)"


@pytest.mark.full_size
def test_a_loaded_table_answer_is_searched_and_sorted_as_a_whole(kernel, server):
    columns = "{'n': range(50), 'wait': pandas.to_timedelta(range(50), unit='D')}"
    server.script(repl(f"import pandas\nRETURN(pandas.DataFrame({columns}))"))
    widget = Widget(kernel, "rlm.load(rlm.run('Table', quiet=True).id)")
    assert rows(widget.page(text="42 days")) == [42]
    assert [rows(widget.page(sort=at, descending=True))[0] for at in range(3)] == [49] * 3


@pytest.mark.parametrize("row", ["dict", "Fee", "Model"])
@pytest.mark.quick_cases(1)
def test_a_list_of_rows_is_a_table_with_each_quote_in_its_row(kernel, server, row):
    classes = (
        "import dataclasses, pydantic\n"
        "Fee = dataclasses.make_dataclass('Fee', ['euros', 'why'])\n"
        "Model = pydantic.create_model('Model', euros=int, why=object)\n"
    )
    made = f"[{row}(euros=n, why=Quote(f'<b>fee {{n}}</b>', context)) for n in range(25)]"
    server.script(repl(f"{classes}RETURN({made})"))
    widget = Widget(kernel, "run = rlm.run('Fees?', ''.join(f'A <b>fee {n}</b>.\\n' for n in range(25)))")
    found = widget.page(text="fee 12")
    assert (rows(found), marks(found)) == ([12], ["<b>fee 12</b>"]) and "line 13" in found
    assert rows(widget.page(sort=1, descending=True))[0] == 24
    assert "More quotes" not in widget.html
    saved = words(json.loads(kernel.run("import json; print(json.dumps(run._repr_html_()))").text))
    assert "19 19 line 20 A <b>fee 19</b>" in saved and "The start of 25 rows" in saved


def test_a_list_of_unlike_rows_is_shown_as_text(kernel, server):
    server.script(repl("RETURN([{'a': 1}, {'a': 2, 'b': 3}])"))
    widget = Widget(kernel, "run = rlm.run('Rows?')")
    assert "Answer list [{'a': 1}, {'a': 2, 'b': 3}]" in words(widget.html)


@pytest.mark.full_size
def test_many_records_make_few_messages_and_a_small_picture(kernel, server):
    server.sub = topics
    done = kernel.run(TOPIC + "_ = llm_map('Topic?', [f'{n} hello' for n in range(20_000)], returns=Topic)")
    frames = [each["data"]["content"] for each in done.of("comm_msg") if "content" in each["data"]]
    assert frames and max(len(json.dumps(each)) for each in frames) < 20_000
    assert len(json.dumps(done.of("update_display_data")[-1])) < 60_000


def test_the_picture_and_the_notebook_show_records_and_no_packs(server):
    server.script(repl(MAP), repl("topics.retry()\nRETURN(topics.count('refund'))"))
    server.sub = lambda seen: but_ticket_97 if len(server.turns) == 1 else topics
    run = rlm.run("Refunds?", TICKETS)
    run.batches[0].correct({99: "refund"})
    cells = nbformat.read(run.path / "trace.ipynb", 4).cells
    notebook = words("".join(cell.source for cell in cells if cell.cell_type == "markdown"))
    for text in (words(run._repr_html_()), notebook):
        assert re.search(r"llm_map:? 100 of 100 (records )?answered, 1 corrected", text)
        assert re.search(r"llm_map retry:? 1 of 1", text)
        assert "refund 26" in text and "other 74" in text
        assert '4 Ticket 4: refund the "Pro" plan refund' in text
        assert "99 Ticket 99: hello refund corrected" in text
        assert "1 correction came after this answer" in text
        assert "A line is an id" not in text


def test_a_loop_of_maps_keeps_the_records_of_each(kernel, server):
    server.sub = topics
    loop = "for n in range(6): llm_map('Topic?', [f'{n}a', f'{n}b'], returns=Topic)\nRETURN(1)"
    server.script(repl(TOPIC + loop))
    widget = Widget(kernel, "run = rlm.run('Loop')")
    assert "12 of 12 records answered" in words(widget.html)
    assert "0 0a 1 0b" in words(widget.ask("records", of='ask="records" data-id'))
