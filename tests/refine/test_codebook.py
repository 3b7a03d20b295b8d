"""Codebooks: their definitions reach the model, they survive as code and as files, and `llm_codebook` finds them."""

import json
import pickle
import random
import re
from dataclasses import make_dataclass
from pathlib import Path

import pandas as pd
import pytest
from exchange import Status
from PIL import Image

from helpers import by_record
from loopback import repl
from rlm_kernel import (
    BudgetError,
    CallError,
    Codebook,
    ConfigError,
    Scripted,
    llm,
    llm_codebook,
    llm_map,
    rlm,
)
from rlm_kernel.answers import schemas
from rlm_kernel.audit.basis import Basis

MEANING = "Wants money back, even if it is late."
BOOK = Codebook({"refund": MEANING, "other": "Anything else."})
TOPICS = ["refund"] * 5 + ["login"] * 3 + ["delivery", "hello"]
TICKETS = [f"Ticket {at} says {TOPICS[at % 10]}" for at in range(300)]


def topic(record):
    return next((each for each in ("refund", "login", "delivery") if each in str(record)), "other")


def finder(seen):
    """Scripted: proposes the topics that a prompt mentions, and labels records by them."""
    if "categories" not in seen.prompt:
        return by_record(topic)(seen)
    found = [each for each in ("refund", "login", "delivery") if each in seen.prompt]
    return json.dumps([{"label": each, "definition": f"About {each}."} for each in found])


def proposing(*pairs):
    reply = json.dumps([{"label": label, "definition": text} for label, text in pairs])
    return lambda seen: reply if "categories" in seen.prompt else by_record(lambda _: "other")(seen)


@pytest.mark.parametrize("profile", ["plain", "openai", "anthropic", "gemini"])
def test_definitions_reach_the_model_alone_and_in_packs(provider, profile):
    server = provider(profile)
    row = make_dataclass("Row", [("topic", BOOK | None)])
    several = Codebook(BOOK, multiple=True)
    for returns, reply, value in (
        (BOOK, "refund", "refund"),
        (several, ["refund"], ["refund"]),
        (row, {"topic": "refund"}, row("refund")),
    ):
        server.sub = by_record(lambda _, reply=reply: reply, instruction=False)
        assert llm("Topic?", returns=returns) == value
        assert llm_map("Topic?", ["a", "b"], returns=returns) == [value] * 2
    assert len(server.subs) == 6 and all(MEANING in seen.prompt for seen in server.subs)
    assert not any("x-python" in json.dumps(seen.body) for seen in server.subs)


def test_a_changed_definition_is_asked_again_and_a_new_order_is_not(server):
    server.sub = by_record(topic)
    for book, calls in (
        (BOOK, 1),
        (Codebook(dict(reversed([*BOOK.items()]))), 1),
        (Codebook({**BOOK, "refund": "Money."}), 2),
    ):
        assert llm_map("Topic?", ["refund", "hello"], returns=book) == ["refund", "other"]
        assert len(server.subs) == calls


def test_a_run_is_told_the_definitions_of_its_answer(server):
    server.script(repl("RETURN('nonsense')"), repl("RETURN('refund')"))
    assert rlm("Topic?", "text", returns=BOOK) == "refund"
    assert MEANING in server.turns[0].prompt and "Literal['refund', 'other']" in server.turns[0].prompt


def test_a_loaded_runs_retry_and_its_judge_have_the_definitions(server):
    server.sub = by_record(lambda text: None if text == "b" else "refund")
    server.script(repl(f"RETURN(len(llm_map('Topic?', ['a', 'b'], returns={BOOK!r})))"))
    rlm("Count", "text")
    run = rlm.load(rlm.last.path)
    assert schemas.definitions(run.batch_spans()[0].start.schema) == dict(BOOK)
    server.sub, before = by_record(lambda _: "refund"), len(server.subs)
    assert run.batches[0].retry() == ["refund"] * 2
    run.batches[0].audit(2, judge=server.settings["model"])
    assert len(server.subs) == before + 3 and all(MEANING in seen.prompt for seen in server.subs)


def test_any_text_survives_repr_pickle_and_file():
    chance = random.Random(0)
    bits = [*"ab \"'\\\n\r\t\0{}#é😀\u2028\ufeff\x85", "$ref", "x-python-type", "typing.", "<b>", "\udc80"]

    def text():
        return "".join(chance.choices(bits, k=chance.randrange(6)))

    for at in range(200):
        book = Codebook({text() + "x" + text(): text() for _ in range(4)}, multiple=at % 2 == 0)
        book.save(f"{at}.json")
        for copy in (eval(repr(book)), pickle.loads(pickle.dumps(book)), Codebook.load(f"{at}.json")):
            assert copy == book and list(copy.items()) == list(book.items())
        assert book != Codebook(book, multiple=not book.multiple)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_from_windows_reads_the_same(encoding):
    book = Codebook({"café": "Über alles, déjà vu."})
    book.save("a.json")
    Path("a.json").write_text(Path("a.json").read_text("utf-8"), encoding, newline="\r\n")
    assert Codebook.load("a.json") == book


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('{"labels": {"a": "1", "a": "2"}}', "'a' more than once"),
        ('{"labels": {"a": "1"\n"b": "2"}}', "line 2"),
        ('{"labels": {"a": null}}', "definition of 'a'"),
        ('{"labels": {"a": "1"}, "b": "2"}', "must have the form"),
        ("id,text\n1,hello", "line 1"),
    ],
)
def test_another_file_is_neither_read_nor_overwritten(text, said):
    Path("a.json").write_text(text)
    for act in (Codebook.load, BOOK.save):
        with pytest.raises(ConfigError, match=said):
            act("a.json")
    assert Path("a.json").read_text() == text


def test_saving_again_keeps_what_a_person_edited():
    BOOK.save("a.json")
    BOOK.save("a.json")
    Path("a.json").write_text(Path("a.json").read_text().replace(MEANING, "Mine."))
    BOOK.save("a.json")
    [backup] = Path().glob("*.bak")
    assert Codebook.load("a.json") == BOOK and Codebook.load(backup)["refund"] == "Mine."


def test_discovery_shows_shares_and_the_full_map_reuses_its_sample(server):
    server.sub = finder
    book = llm_codebook("Topic?", TICKETS)
    assert list(book) == ["refund", "login", "delivery", "other"] and eval(repr(book)) == book
    assert "refund (50.0%): About refund.\n  - Ticket" in str(book) and "10.0% fell into other" in str(book)
    assert str(pickle.loads(pickle.dumps(book))) == str(book)
    assert len(server.subs) == 6 + 1 + 4
    assert llm_map("Topic?", TICKETS, returns=book).count("login") == 90 and len(server.subs) == 11


def test_a_rerun_on_sorted_rows_is_free_and_new_rows_change_little(server):
    server.sub = finder
    frame = pd.DataFrame({"text": TICKETS * 2, "shop": "north"})
    first, calls = llm_codebook("Topic?", frame, sample=200), len(server.subs)
    again = llm_codebook("Topic?", frame.sort_values("text")[["shop", "text"]], sample=200)
    assert str(again) == str(first) and len(server.subs) == calls
    for at in range(5):
        frame.loc[len(frame)], calls = [f"New {at} says login", "south"], len(server.subs)
        assert llm_codebook("Topic?", frame, sample=200) == first and len(server.subs) <= calls + 3


def test_identical_records_are_drawn_one_by_one(server):
    server.sub = finder
    book = llm_codebook("Topic?", ["refund"] * 1000 + [f"login {at}" for at in range(1000)], sample=200)
    assert 40 < float(re.search(r"refund \((.*)%", str(book))[1]) < 60


def test_long_records_fit_a_small_window(server):
    server.sub = finder
    records = [f"{text} {'and so on ' * 5000}" for text in TICKETS[:100]]
    book = llm_codebook("Topic?", records, context_window=2048)
    assert "refund (50.0%)" in str(book) and "start and end of 100 long records" in str(book)


def test_images_are_sent_and_unreadable_records_are_not_other(server):
    server.sub = proposing(("grey", "Grey."))
    book = llm_codebook("Colour?", [Image.new("RGB", (40, 40), "grey"), object()])
    assert [len(seen.images) for seen in server.subs] == [1, 1]
    assert "1 of 2 records" in str(book) and "1 sampled record failed" in str(book)


def test_a_misbehaving_model_is_mended_and_its_text_stays_text(server):
    server.sub = proposing(
        ("Late  refund", "<script>1</script>"),
        ("late_refund", "Again."),
        ("Other", "Its own."),
        (" ", "Blank."),
        ("login", ""),
        ("extra", "One too many."),
    )
    book = llm_codebook("Topic?", ["<img src=x>\x1b[2J"], most=3)
    assert list(book) == ["Late refund", "login", "other"] and book["login"] == "login"
    assert "most=3: extra" in str(book) and "\x1b" not in str(book)
    assert not re.search("<script|<img", book._repr_html_()) and "&lt;script" in book._repr_html_()


@pytest.mark.parametrize("sub", [proposing(("Other", "All.")), lambda _: "No.", lambda _: Status(400)])
def test_no_category_is_an_error(server, sub):
    server.sub = sub
    with pytest.raises(CallError, match="no categor"):
        llm_codebook("Topic?", TICKETS[:5])


def test_its_batches_share_one_budget(server):
    server.sub = finder
    with pytest.raises(BudgetError):
        llm_codebook("Topic?", TICKETS, max_calls=8)
    assert len(server.subs) <= 8


def test_scripted_replies_are_marked():
    model = Scripted(['[{"label": "a", "definition": "A."}]', "a"])
    book = llm_codebook("Topic?", ["one"], model=model)
    assert "Scripted replies" in str(book) and "Scripted replies" in book._repr_html_()


FIND = "book = llm_codebook('Topic?', context, sample=100)"
COUNT = "llm_map('Topic?', context, returns=book).count('refund')"


@pytest.mark.parametrize("settings", [{}, {"kernel": "python3"}], ids=["here", "elsewhere"])
def test_a_run_rests_on_its_full_map_and_replays(server, settings):
    server.sub = finder
    server.script(repl(f"{FIND}\nprint(book)"), repl(f"book = Codebook({{**book}})\nRETURN({COUNT})"))
    assert rlm("How many refunds?", TICKETS, **settings) == 150
    assert "fell into other" in server.turns[1].prompt
    assert all("About refund." in seen.prompt for seen in server.subs if seen.records)
    basis, calls = Basis.of(rlm.last), len(server.requests)
    assert (basis.labels, basis.estimate()) == (300, "")
    assert rlm.load(rlm.last.path).replay(**settings).value == 150 and len(server.requests) == calls


def test_a_run_that_stopped_after_discovery_resumes(server):
    server.sub = finder
    server.script(repl(FIND), Status(400), repl(f"RETURN({COUNT})"))
    with pytest.raises(Exception, match="scripted error"):
        rlm("How many refunds?", TICKETS)
    assert rlm.load(rlm.last.path).resume().value == 150
    assert sum("categories" in seen.prompt for seen in server.subs) == 3


@pytest.mark.parametrize("fixed", [True, False])
def test_an_export_may_fix_the_codebook_or_find_it_anew(server, fixed):
    server.sub = finder
    book = dict(llm_codebook("Topic?", TICKETS, sample=100))
    first = f"book = Codebook({book})" if fixed else FIND
    module = f"def answer(context):\n    {first}\n    return {COUNT}\n\nRETURN(answer(context))"
    server.script(repl(FIND, f"RETURN({COUNT})"), repl(module))
    rlm("How many refunds?", TICKETS)
    rlm.last.export("weekly.py")
    exec(compile(Path("weekly.py").read_text(), "weekly.py", "exec"), names := {"__name__": "weekly"})
    assert names["answer"](TICKETS[:20]) == 10
