"""`Quote`: what is refused, and the places of what is not. Every reply here is scripted."""

import json
import pickle
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, TypedDict

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, BeforeValidator, Field

from helpers import by_record, command
from loopback import repl
from rlm_kernel import (
    CallError,
    ConfigError,
    Quote,
    Scripted,
    llm,
    llm_batch,
    llm_map,
    partition,
    rlm,
    rlm_batch,
)
from rlm_kernel.kernels.sandbox import unavailable

TEXT = "intro\nfee is 5\nmiddle\nfee is 5\n"
ELSEWHERE = [
    {},
    pytest.param({"sandbox": True}, marks=pytest.mark.skipif(bool(unavailable()), reason="no sandbox")),
]


@dataclass
class Finding:
    label: Literal["fee", "other"]
    reason: Quote


class Model(BaseModel):
    reason: Quote = Field(description="Why.", max_length=50)


class Typed(TypedDict):
    reason: Quote | None


def place(quote):
    return quote.source, quote.line, quote.start


def answer(code, context, **options):
    return rlm.run("Cite.", context, model=Scripted([repl(code)]), max_iterations=1, **options)


@pytest.fixture
def folder(tmp_path):
    (root := tmp_path / "project").mkdir()
    (root / "a.py").write_text("RETRIES = 3\n")
    (root / "b.py").write_text("import a\n\nRETRIES = 3  # <b>per request</b>\n")
    return root


@given(st.text("ab \n\t", min_size=1, max_size=40), st.data())
def test_any_run_of_words_is_found_whatever_its_spacing_and_is_the_sources_own_text(text, data):
    start = data.draw(st.integers(0, len(text.split())))
    words = text.split()[start : data.draw(st.integers(start, len(text)))]
    if words:
        quote = Quote(data.draw(st.sampled_from([" ", "\n ", ""])).join(words), text)
        assert "".join(quote.split()) == "".join(words) and text.startswith(quote, quote.start)
        assert quote.line == text.count("\n", 0, quote.start) + 1
        assert place(Quote(str(quote), text)) == place(quote)


@pytest.mark.parametrize(
    ("returns", "reply", "take"),
    [
        (Quote, "%s", lambda value: value),
        (Quote | None, "%s", lambda value: value),
        (Annotated[Quote, BeforeValidator(str.strip)], "%s", lambda value: value),
        (list[Quote], "[%s]", lambda value: value[0]),
        (Finding, '{"label": "fee", "reason": %s}', lambda value: value.reason),
        (Model, '{"reason": %s}', lambda value: value.reason),
        (list[Typed], '[{"reason": null}, {"reason": %s}]', lambda value: value[1]["reason"]),
    ],
)
def test_an_invented_quote_is_asked_for_again_in_any_type(returns, reply, take):
    def second(said):
        assert "is not in the text" in said and "word for word" in said
        return reply % '"is 5 middle"'

    model = Scripted([reply % '"fee is 6"', second])
    quote = take(llm_batch([{"prompt": "Find\nit.", "input": TEXT}], returns=returns, model=model)[0])
    assert quote == "is 5\nmiddle" and place(quote) == place(pickle.loads(pickle.dumps(quote))) == (
        None,
        2,
        10,
    )


@pytest.mark.parametrize(
    ("text", "reply", "said"),
    [
        (TEXT, '" "', "cannot be empty"),
        ("The fee is five euros.", "The fee is five dollars", "the text has 'The fee is five euros.'"),
        ("<image 8x6 abc>", "Total", "against an image"),
    ],
)
def test_the_error_says_what_is_wrong(text, reply, said):
    with pytest.raises(CallError, match=said):
        llm(text, returns=Quote, model=Scripted([reply] * 2))


def test_a_record_cannot_quote_its_neighbour_or_the_instruction(server):
    server.sub = by_record({"apple": "apple", "pear": "apple", "plum": "Name it"}.get)
    batch = llm_map("Name it.", ["apple", "pear", "plum"], returns=Quote)
    assert batch[0] == "apple" and [each.kind for each in batch.failures] == ["invalid"] * 2


@pytest.mark.parametrize("reply", [r'"said \"no\"\nthen"', r'"said \\\"no\\\"\\nthen"'])
def test_a_field_is_quoted_without_its_json_escapes(reply):
    row, options = (
        {"id": 1, "text": 'x\nsaid "no"\nthen left'},
        {"returns": Quote, "model": Scripted(lambda _: reply)},
    )
    for quote in (llm_map("Find.", [row], **options)[0], llm({"prompt": "Find.", "input": row}, **options)):
        assert quote == 'said "no"\nthen' and place(quote) == (None, 2, 2)


def test_the_same_answer_gets_each_records_place_when_shared_cached_or_corrected():
    rlm.configure(model=Scripted(["fee"]), cache=True)
    pieces = partition(TEXT, 9)[1::2]
    shared = llm_map("Find.", pieces, returns=Quote, dedupe=True)
    assert [each.line for each in shared] == [each.line for each in shared.to_pandas()] == [2, 4]
    assert llm_map("Find.", pieces[1:], returns=Quote)[0].line == 4
    for batch in (pickle.loads(pickle.dumps(shared)), shared):
        with pytest.raises(ConfigError, match="is not in the record"):
            batch.correct({1: "middle"})
        assert place(batch.correct({1: "is  5"})[1]) == (None, 4, 26)


@pytest.mark.parametrize("where", ELSEWHERE)
@pytest.mark.quick_cases(1)
def test_quotes_of_sub_calls_keep_their_files_live_loaded_and_replayed(folder, where):
    code = "RETURN(list(llm_map('Find.', context.values(), returns=Quote, per_call=1)))"
    run = answer(code, folder, returns=list[Quote], sub_model=Scripted(lambda _: "RETRIES=3"), **where)
    loaded = rlm.load(run.path)
    for quotes in (run.value, loaded.value, loaded.batches[0], loaded.replay(**where).value):
        assert list(map(place, quotes)) == [("a.py", 1, 0), ("b.py", 3, 10)]


@pytest.mark.parametrize("where", ELSEWHERE)
@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.quick_cases(1)
def test_a_childs_quote_has_its_place_in_the_whole(where, depth):
    code = "pieces = partition(context, 9)[1::2]\n"
    code += "found = [*rlm_batch([('Inner.', each) for each in pieces], returns=Quote), "
    code += "rlm('Inner.', pieces[1], returns=Quote)]\n"
    inner = repl("RETURN('fee')") if depth == 2 else "fee"
    model = Scripted(
        lambda said: inner if "Inner." in said else repl(code + "RETURN([each.line for each in found])")
    )
    assert rlm("Outer.", TEXT, model=model, max_depth=depth, max_iterations=1, **where) == [2, 4, 4]


@pytest.mark.parametrize(
    "context", [TEXT, ["no", TEXT], {"x": "no", "y": TEXT}, pd.DataFrame({"n": [1, 2], "text": ["no", TEXT]})]
)
def test_a_runs_quote_must_be_in_its_context(context):
    assert place(answer("RETURN('middle fee')", context, returns=Quote).value) == (None, 3, 15)
    assert (
        "is not in the context"
        in answer("RETURN('end')", context, returns=Quote).iterations[0].cells[0].error
    )


@pytest.mark.parametrize("kind", [Finding, Model])
def test_an_instance_is_checked_and_keeps_a_true_place(kind, folder):
    def make(quote):
        return Model(reason=quote) if kind is Model else Finding("fee", quote)

    options = {"returns": kind, "tools": [make]}
    assert answer("RETURN(make('invented'))", folder, **options).status != "returned"
    run = answer("RETURN(make(Quote('RETRIES', context['b.py'])))", folder, **options)
    assert place(run.value.reason) == ("b.py", 3, 10)


@pytest.mark.parametrize("returns", [Quote, None])
def test_a_false_place_is_never_shown(folder, returns):
    code = "q = Quote('import a')\nq.source, q.start, q.line = 'a.py', 0, 99\nRETURN(q)"
    (quote,) = answer(code, folder, returns=returns).summary()["quotes"]
    assert (quote["source"], quote["line"]) == ("b.py", 1)
    assert "not found in the context" in answer("RETURN([Quote('invented')])", folder)._repr_html_()


def test_code_may_have_a_class_of_its_own_named_quote():
    model = Scripted([repl("class Quote:\n    price = 3", "RETURN(Quote.price)")])
    assert rlm("Price?", TEXT, model=model) == 3


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_tracked_files_come_first_hidden_ones_included(folder):
    (folder / ".github").mkdir()
    (folder / ".github/ci.yml").write_text("env:\n  RETRIES = 3\n")
    (folder / ".gitignore").write_text("*.py\n")
    subprocess.run(["git", "init", "-q", folder], check=True)
    quotes = answer("RETURN(['RETRIES', 'import a'])", folder, returns=list[Quote]).value
    assert list(map(place, quotes)) == [(".github/ci.yml", 2, 7), ("b.py", 1, 0)]


def test_a_file_too_large_to_hold_is_searched_across_its_parts(monkeypatch):
    monkeypatch.setattr("rlm_kernel.inputs.files.read", lambda path: path)
    Path("big.log").write_text("é filler\n" * 233_016 + "needle  in\nhay\n")
    quote = answer("RETURN('needle in hay')", [Path("big.log")], returns=Quote).value
    assert quote == "needle  in\nhay" and place(quote) == ("big.log", 233_017, 9 * 233_016)


def test_a_quote_needs_a_context_and_a_type_that_is_data():
    with pytest.raises(ConfigError, match="has none"):
        rlm_batch(["Cite."], returns=Quote, model=Scripted([]))
    with pytest.raises(ConfigError, match="holds a Quote"):
        answer("RETURN(1)", TEXT, returns=tuple[Quote, Scripted])


@pytest.mark.parametrize("where", ELSEWHERE)
def test_quotes_in_an_untyped_frame_are_shown_as_text_and_lose_their_surroundings_with_the_data(
    folder, where
):
    code = "import pandas\nfound = llm_map('Find.', context.values(), returns=Quote, per_call=1)\n"
    code += "RETURN(pandas.DataFrame([{'file': 'b.py', 'quote': found[1]}]))"
    run = answer(code, folder, sub_model=Scripted(lambda _: "RETRIES = 3"), **where)
    assert [(each["source"], each["line"]) for each in run.summary()["quotes"]] == [("b.py", 3)]
    html = rlm.load(run.path)._repr_html_()
    assert html.count("<mark>RETRIES = 3</mark>") == 3 and "a.py:1" in html and "<b>per" not in html
    assert "b.py:3" in (run.path / "trace.ipynb").read_text()
    run.save("bare.ipynb", data=False)
    bare = rlm.load("bare.ipynb")._repr_html_()
    assert "line 3" in bare and "per request" not in bare + Path("bare.ipynb").read_text()


@pytest.mark.full_size
def test_a_question_on_a_repository_is_answered_by_file_and_line_and_an_invented_citation_is_refused(
    folder, server, kernel
):
    search = "RETURN([Quote(line, text) for text in context.values() for line in text.splitlines() if 'RETRIES' in line])"
    server.turn = lambda seen: repl(
        search if "is not in the context" in seen.prompt else "RETURN(['RETRIES = 5'])"
    )
    asked = ("rlm", "Where are retries limited?", folder, "--returns", "list[Quote]")
    done = command(*asked)
    assert json.loads(done.stdout) == ["RETRIES = 3", "RETRIES = 3  # <b>per request</b>"]
    assert "rejected" in done.stderr and "a.py:1: «RETRIES = 3»" in done.stderr
    quotes = json.loads(command(*asked, "--json").stdout)["quotes"]
    assert [(each["source"], each["line"]) for each in quotes] == [("a.py", 1), ("b.py", 3)]
    kernel.value(f"%%rlm {folder} -o found --returns list[Quote]\nWhere are retries limited?")
    assert kernel.value("[(each.source, each.line) for each in found]") == "[('a.py', 1), ('b.py', 3)]"


def test_the_marker_of_a_page_is_no_evidence(server):
    server.script(repl("RETURN('[page 1 of 2]')"), repl("RETURN('Total 12')"))
    assert rlm("Quote it.", "[page 1 of 2]\nTotal 12\n", returns=Quote) == "Total 12"
    assert "only marks a page" in server.turns[-1].prompt


def test_a_clause_of_several_files_is_placed_in_the_one_that_its_row_names(server):
    @dataclass
    class Lease:
        file: str
        clause: Quote

    Path("leases").mkdir()
    for name in ("a.txt", "b.txt"):
        Path("leases", name).write_text("Notice: three months.")
    Path("leases/old.doc").write_bytes(b"\xd0\xcf\x11\xe0\0")
    rows = "[{'file': name, 'clause': 'three months'} for name in context if isinstance(context[name], str)]"
    server.script(repl(f"RETURN({rows})"))
    run = rlm.run("What notice?", Path("leases"), returns=list[Lease])
    assert [each.clause.source for each in run.value] == ["a.txt", "b.txt"]
    assert [notice for notice in run.notices if notice.startswith("old.doc: this format is not read")]
