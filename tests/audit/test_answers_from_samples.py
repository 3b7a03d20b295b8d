"""When an answer is called an estimate. Every reply here is scripted."""

import pytest

from helpers import by_record
from loopback import repl
from rlm_kernel import rlm

TICKETS = [f"ticket {number}" for number in range(60)]
THEMES = "themes = llm_map('Theme?', context, sample=20)"
FOUND = "found = sorted({each for each in themes if isinstance(each, str)}) + ['other']"
ANGRY = "angry = llm_map('Angry?', context, returns=Literal['bug', 'calm'], sample=20)"
ALL = "labels = llm_map('Topic?', context, returns=Literal['bug', 'other'])"
COUNT = "RETURN(labels.count('bug'))"
SCALED = "3 * sum(each == 'bug' for each in angry if isinstance(each, str))"
PREPARED = {
    "categories that were read": [f"{THEMES}\nprint(themes[:9])", ALL, COUNT],
    "categories that code found": [
        f"{THEMES}\n{FOUND}\nTopic = Literal[tuple(found)]",
        "labels = llm_map('Topic?', context, returns=Topic)",
        "RETURN({each: labels.count(each) for each in found})",
    ],
    "categories in the instruction": [THEMES, FOUND, ALL.replace("'Topic?'", "f'One of {found}?'"), COUNT],
    "an answer that was typed out": [f"{THEMES}\n{ALL}\nprint(themes, labels.count('bug'))", "RETURN('95%')"],
    "the same question": [ALL.replace("context", "context, sample=20"), ALL, COUNT],
    "a list for each record": [THEMES.replace("sample", "returns=list[str], sample"), ALL, COUNT],
    "in parts": [
        THEMES,
        "labels = [each for at in range(0, 60, 10) for each in llm_map('Topic?', context[at : at + 10])]",
        COUNT,
    ],
}
ESTIMATED = {
    "the sample alone": [ANGRY, f"RETURN({SCALED})"],
    "beside a full map": [ANGRY, ALL, f"RETURN([{SCALED}, labels.count('bug')])"],
    "beside a full map of its type": [ANGRY, ALL.replace("other", "calm"), f"RETURN({SCALED})"],
    "a share that was typed out": [ANGRY, ALL, "RETURN([0.35, labels.count('bug')])"],
    "it chose the records": [
        THEMES,
        "chosen = [text for text, theme in zip(context, themes) if isinstance(theme, str)] * 2",
        ALL.replace("context", "chosen"),
        COUNT,
    ],
    "labels that nothing replaced": [ANGRY, ALL, COUNT],
    "then only some of the records": [THEMES, ALL.replace("context", "context[5:]"), COUNT],
    "a second sample": [THEMES, ANGRY.replace("20", "40"), f"RETURN({SCALED})"],
    "then one call": [THEMES, FOUND, "said = llm(f'Sum up {found}')", "RETURN(said)"],
}


def answer(server, blocks):
    label = by_record(lambda text: "bug")
    server.sub = lambda seen: "Mostly bugs." if seen.prompt.startswith("Sum up") else label(seen)
    server.script(*map(repl, ["from typing import Literal", *blocks, blocks[-1]]))
    run = rlm.run("Which topics?", TICKETS)
    assert run.status == "returned", [cell.error for cell in run.cells()]
    assert not [cell.error for cell in run.cells() if cell.status == "error"]
    return run


@pytest.mark.parametrize("blocks", PREPARED.values(), ids=PREPARED)
def test_a_sample_that_only_prepared_the_full_map_makes_no_estimate(server, blocks):
    run = answer(server, blocks)
    assert not run.notices and not run.summary()["estimate"] and not rlm.load(run.id).summary()["estimate"]


@pytest.mark.parametrize("blocks", ESTIMATED.values(), ids=ESTIMATED)
def test_an_answer_that_rests_on_a_sample_says_so(server, blocks):
    run = answer(server, blocks)
    assert run.summary()["estimate"] and "is an estimate" in run.notices[-1]
