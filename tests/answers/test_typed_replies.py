"""A reply becomes the same value in a single call, in a pack and through RETURN, or it is refused."""

import json
import typing
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, auto
from typing import Literal

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, field_validator
from pydantic_core import to_jsonable_python

from loopback import Say, repl
from rlm_kernel import CallError, Failure, llm, llm_batch, llm_map, rlm
from rlm_kernel.answers import reasoning
from rlm_kernel.answers.returns import ReturnType
from rlm_kernel.errors import ReturnTypeError
from rlm_kernel.records import packing, unpacking


class Mood(Enum):
    HAPPY = auto()
    SAD = auto()


class Topic(Enum):
    REFUND = "refund"
    BUG = "bug"


class Visit(BaseModel):
    guests: int
    paid: bool = False


class Line(typing.TypedDict):
    item: str
    mood: Mood


@dataclass
class Invoice:
    total: Decimal
    due: date | None
    lines: list[Line]


@dataclass
class Reading:
    value: int


class Named(BaseModel):
    name: typing.Any

    @field_validator("name")
    @classmethod
    def _tidy(cls, name):
        return name.strip()


PIECES = ["<think>", "</think>", "[/THINK]", "```", '"', "'''", "\\", "\n", "{", "]", "null", "12", ". ", "é"]
TEXT = st.text() | st.lists(st.sampled_from(PIECES)).map("".join)
FLOATS = st.floats(allow_nan=False, allow_infinity=False)
INTEGERS = st.integers(-(10**30), 10**30)
DECIMALS = st.decimals(-(10**22), 10**22, places=3)
VISITS = st.builds(Visit, guests=INTEGERS, paid=st.booleans())
LINES = st.fixed_dictionaries({"item": TEXT, "mood": st.sampled_from(Mood)})
LABELS = [Literal["yes", "no", None], Literal["None", "none", None], Literal[1, 2], Literal["1", 1, True]]
LABELS += [Literal["A", "A*", "a.", "[x]", "1.0"], Mood, Topic, Mood | None, list[Mood], dict[Topic, bool]]
TYPES = [
    *((each, st.from_type(each)) for each in [*LABELS, bool, date, datetime, time, set[int]]),
    (timedelta, st.timedeltas(timedelta(-300), timedelta(300))),
    (int, INTEGERS),
    (float, FLOATS),
    (Decimal, DECIMALS),
    (str, TEXT),
    (str | None, TEXT | st.none()),
    (int | str, INTEGERS | TEXT),
    (int | float, INTEGERS | FLOATS),
    (list[str], st.lists(TEXT)),
    (tuple[int, str], st.tuples(INTEGERS, TEXT)),
    (dict[str, Decimal], st.dictionaries(TEXT, DECIMALS)),
    (dict[int, float], st.dictionaries(INTEGERS, FLOATS)),
    (Visit, VISITS),
    (list[Visit], st.lists(VISITS)),
    (Line, LINES),
    (Reading, st.builds(Reading, INTEGERS)),
    (Invoice, st.builds(Invoice, DECIMALS, st.dates() | st.none(), st.lists(LINES))),
    (
        pd.DataFrame,
        st.lists(st.fixed_dictionaries({"n": st.integers(0, 2**62), "s": TEXT})).map(pd.DataFrame),
    ),
    ({"type": "array", "items": {"type": ["integer", "string"]}}, st.lists(INTEGERS | TEXT)),
]
every_type = pytest.mark.parametrize(("returns", "strategy"), TYPES, ids=[str(each) for each, _ in TYPES])


def written(value):
    """The JSON that a careful model writes: a Decimal as a number, and a numbered member by its name."""
    if isinstance(value, pd.DataFrame):
        return written(value.to_dict("records"))
    if isinstance(value, BaseModel | Invoice | Reading):
        return written(vars(value))
    if isinstance(value, dict):
        pairs = (f"{written(str(to_jsonable_python(key)))}: {written(item)}" for key, item in value.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, list | tuple | set):
        return f"[{', '.join(map(written, value))}]"
    if isinstance(value, Decimal):
        return str(value)
    return json.dumps(
        value.name if isinstance(value, Mood) else to_jsonable_python(value), ensure_ascii=False
    )


def pack(*results):
    entries = (f'{{"id": {packing.record_id(at)}, "value": {each}}}' for at, each in enumerate(results))
    return f'{{"results": [{", ".join(entries)}]}}'


def same(found, value):
    equal = found.equals(value) if isinstance(value, pd.DataFrame) else found == value
    return equal and type(found) is type(value)


@every_type
def test_a_rightly_written_value_comes_back_equal(returns, strategy):
    wanted = ReturnType(returns)
    in_host = ReturnType(wanted.marked)  # What reads the replies for code in a sandbox.
    frames = st.sampled_from(["%s", "```json\n%s\n```", '<thought>\n{"value": 0}\n</thought>\n%s'])

    @settings(max_examples=30)
    @given(strategy, frames, st.booleans())
    def check(value, frame, ended):
        def answer(text):
            return reasoning.split(frame % text)[1]

        text = written(value)
        assert same(wanted.parse(answer(text + "\n"), ended), value)
        if wanted.schema.get("type") != "object":
            assert same(wanted.parse(answer(f'{{"value": {text}}}'), ended), value)
        assert same(unpacking.unpack(answer(pack(text, text)), ended, 2, wanted)[1].value, value)
        assert same(wanted.convert(json.loads(json.dumps(in_host.parse(text)))), value)
        stored = json.loads(json.dumps(wanted.read(text).data))
        assert same(ReturnType(returns).answer(stored).value, value)
        if wanted.is_brief:
            lines = answer("".join(f"{packing.record_id(at)} {packing.spelling(stored)}\n" for at in (0, 1)))
            assert same(unpacking.unpack(lines, ended, 2, wanted)[0].value, value)
        assert same(wanted.check(value), value)

    check()


@every_type
def test_a_cut_off_value_never_comes_back_though_the_server_gives_no_reason(returns, strategy):
    wanted = ReturnType(returns)

    @settings(max_examples=8)
    @given(strategy.map(written))
    def check(text):
        replies = [f'{{"value": {text}}}', *([text] if text[0] in '"[{' else [])]
        cuts = [reply[:end] for reply in replies for end in range(1, len(reply))]
        cuts += [f"```json\n{text[:end]}" for end in range(len(text))]
        for cut in cuts:
            with pytest.raises(ReturnTypeError):
                wanted.parse(cut, ended=False)
        for end in range(len(reply := pack(text, text))):
            with pytest.raises(ReturnTypeError):
                unpacking.unpack(reply[:end], False, 2, wanted)
        for end in range(len(reply := f"{packing.record_id(0)} {text}") + 1):
            with pytest.raises(ReturnTypeError):
                unpacking.unpack(reply[:end], False, 2, wanted)

    check()


@given(
    st.sampled_from([int, str | None, list[int | str], Mood, dict[str, Decimal], Invoice]).map(ReturnType),
    st.lists(st.sampled_from([*PIECES, *"[}:,' e-", '{"value":', "```json\n"])).map("".join),
)
def test_any_reply_is_refused_or_gives_a_value_of_the_type(wanted, reply):
    try:
        value = wanted.parse(reply)
    except ReturnTypeError as error:
        assert str(error)
    else:
        assert same(wanted.check(value), value)


@pytest.mark.parametrize("piece", ["\n", " ", "`", "[", '{"a":', '"', "'\\", "1"])
def test_a_long_run_of_one_piece_is_refused(piece):
    with pytest.raises(ReturnTypeError):
        ReturnType(list[int]).parse(f"[x{piece * 40_000}x")


def test_a_value_is_found_among_many_blank_lines(server):
    blank = "\n" * 40_000
    server.sub = f"So:{blank}```json{blank}[1,{blank}2,]{blank}```{blank}Done."
    assert llm("Which?", returns=list[int]) == [1, 2]


def answer_with(server, alone, in_pack):
    server.sub = lambda seen: pack(*[in_pack] * len(seen.records)) if seen.records else alone


@pytest.mark.parametrize(
    ("returns", "reply", "value"),
    [
        (str | None, "Tallow Ltd.", "Tallow Ltd."),
        (str | None, "[draft] memo", "[draft] memo"),
        (str | None, "no", "no"),
        (str, "1.50", "1.50"),
        (Literal["yes", "no", None], "yes", "yes"),
        (Literal["yes", "no", None], "No.", "no"),
        (Literal["refund", "bug"], "Refund", "refund"),
        (Literal["refund", "bug"], "**Bug**", "bug"),
        (Literal[1, 2], '"2"', 2),
        (Mood, "SAD", Mood.SAD),
        (Mood, "2", Mood.SAD),
        (Topic, "Refund", Topic.REFUND),
        (bool, "Yes.", True),
        (date, "2024-01-02.", date(2024, 1, 2)),
        (Decimal, "12345678901234567.89", Decimal("12345678901234567.89")),
        (int, "12345678901234567.0", 12345678901234567),
        (Visit, '{"guests": "3", "paid": true}', Visit(guests=3, paid=True)),
        (Line, '{"item": "tea", "mood": "happy"}', {"item": "tea", "mood": Mood.HAPPY}),
    ],
)
def test_a_pack_takes_what_a_single_call_takes(server, returns, reply, value):
    is_json = reply[0] in '{"' or reply.replace(".", "").isdigit()
    answer_with(server, reply, reply if is_json else json.dumps(reply))
    assert same(llm("Which?", returns=returns), value)
    assert list(llm_map("Which?", range(90), returns=returns)) == [value] * 90
    alone, *packs = (len(seen.records) for seen in server.requests)
    assert alone == 0 and sum(packs) == 90 and all(packs)  # No record was asked for twice.


@pytest.mark.parametrize(
    ("returns", "reply"),
    [
        (date, "0"),
        (date, '"86400"'),
        (datetime, "20240102"),
        (list[datetime | None], '["2024"]'),
        (int, "true"),
        (int, "12345678901234567.5"),
        (float, "1e999"),
        (float, '"NaN"'),
        (Literal[1, 2], "true"),
        (Literal["ab", "AB"], '"Ab"'),
        (Visit, '{"guests": true}'),
    ],
)
def test_a_value_that_would_be_misread_is_refused_alone_and_in_a_pack(server, returns, reply):
    answer_with(server, reply, reply)
    results = llm_map("Which?", ["a", "b"], returns=returns)
    assert [each.kind for each in results] == ["invalid"] * 2


@pytest.mark.parametrize("model", ["endpoint/scripted", "openai/gpt-4o", "anthropic/claude-sonnet-4-5"])
@pytest.mark.parametrize("finish", ["length", "abort", "model_length", "schema_enforcement_failed"])
def test_a_reply_that_ended_early_is_neither_mended_nor_run(server, model, finish):
    base = server.address if "claude" in model else server.url
    rlm.configure(model=model, api_base=base, api_key="sk-dummy-0123456789abcdef")
    server.sub = Say('{"value":12', finish)
    assert llm_batch(["Total?"], returns=int)[0].kind == "truncated"
    server.sub = Say('{"value":12500')
    assert llm("Total?", returns=int) == 12500
    server.script(Say("```repl\ntotal = 12\nRETURN(total)", finish), repl("RETURN(12500)"))
    assert rlm("Total?") == 12500


def test_only_whole_json_is_taken_from_a_server_that_gives_no_reason(server):
    server.sub = Say('{"value":12', None)
    with pytest.raises(CallError, match="cut off"):
        llm("Total?", returns=int)
    server.sub = Say('{"value":12500}', None)
    assert llm("Total?", returns=int) == 12500


@pytest.mark.parametrize(
    "thought",
    [
        "<think>%s</think>",
        "<thought>\n%s\n</thought>\n",
        "<thinking>\n%s\n</thinking>\n",
        "[THINK]%s[/THINK]",
        "<|channel>thought\n%s\n<channel|>",
        "It's a draft:\n%s\n</think>\n\n",
        "A draft:\n%s\nNo, it is 2</think>\n",
        "A draft:\n%s\nThat is wrong.</think>",
    ],
)
def test_a_draft_in_reasoning_is_ignored_by_root_and_sub_calls(server, thought):
    server.sub = thought % '```json\n{"value": 1}\n```' + '{"value": 2}'
    assert llm("Which?") == '{"value": 2}'
    assert llm("Which?", returns=int) == 2
    server.script(thought % repl("RETURN(1)") + repl("RETURN(2)"))
    assert rlm("Which?") == 2


@pytest.mark.parametrize(
    "reply",
    [
        "Fixed template:\n<think>\nhello\n</think>\nDone.",
        "Close it with `</think>`, then answer.",
        "The log line was: a</think>\nand then b",
        "The log line was: a</think>b",
        "It printed done.</think> Then it hung.",
        'It is:\n```python\nEND = """\n</think>\n"""\n```',
    ],
)
def test_reasoning_only_leads_a_reply(server, reply):
    server.sub = reply
    assert llm("Mend the template.") == reply


@pytest.mark.parametrize(
    ("returns", "code", "value"),
    [
        (Visit, '{"guests": 1}', Visit(guests=1)),
        (list[Visit], '[{"guests": 1}]', [Visit(guests=1)]),
        (dict[str, Visit], '{"a": {"guests": 1}}', {"a": Visit(guests=1)}),
        (Line, '{"item": "tea", "mood": "SAD"}', {"item": "tea", "mood": Mood.SAD}),
        (Literal["refund", "bug"], '"Refund"', "refund"),
        (
            Invoice,
            '{"total": "0.10", "due": "2024-01-02", "lines": []}',
            Invoice(Decimal("0.1"), date(2024, 1, 2), []),
        ),
    ],
)
def test_return_gives_the_type_that_was_asked_for(server, returns, code, value):
    server.script(repl(f"RETURN({code})"))
    assert same(rlm("Which?", returns=returns), value)


def test_the_model_sees_the_names_of_numbered_members(server):
    answer_with(server, "SAD", '"SAD"')
    server.script(repl("RETURN('SAD')"))
    assert llm("Mood?", returns=Mood) is llm_map("Mood?", ["a", "b"], returns=Mood)[0] is Mood.SAD
    assert rlm("Mood?", returns=Mood) is Mood.SAD
    assert all("HAPPY" in seen.prompt and "x-python" not in str(seen.body) for seen in server.requests)


def test_a_validator_that_raises_fails_only_its_record(server):
    server.sub = lambda seen: pack('{"name": 1}', '{"name": " a "}') if seen.records else '{"name": 1}'
    bad, good = llm_map("Who?", ["b", "a"], returns=Named)
    assert good.name == "a"
    assert isinstance(bad, Failure) and "AttributeError" in repr(bad)


def test_a_summary_keeps_columns_that_share_a_name(server):
    server.script(repl("import pandas\nRETURN(pandas.DataFrame([[1, 2, 3]], columns=['n', 'n', 'n.1']))"))
    assert rlm.run("Table?").summary()["value"] == [{"n": 1, "n.2": 2, "n.1": 3}]


@pytest.mark.parametrize("returns", [None, list])
def test_a_summary_previews_an_answer_that_holds_itself(server, returns):
    server.script(repl("loop = [1]\nloop += [loop, loop]\nRETURN(loop)"))
    summary = rlm.run("Loop?", returns=returns).summary()
    assert json.loads(json.dumps(summary))["value"].startswith("[1, [1, ")
