"""What `save(data=False)` keeps of many kinds of run, and what `save()` says it lacks. Every reply is scripted."""

import json
import random
import re
from pathlib import Path

import pytest

from loopback import Say, Status, repl
from rlm_kernel import Quote, rlm
from rlm_kernel.trace import journal

CANARY = "Zanzibar"
# Each puts the data somewhere else in a trace, and none spells it out.
BLOCKS = [
    "print(word); display(word); word",
    "raise ValueError(word)",
    "raise type(word, (Exception,), {})()",
    "globals()[word] = word",
    "import warnings; warnings.warn(word)",
    "llm(word, system=word)",
    "llm('number ' + word, returns=int)",
    "llm('fail ' + word)",
    "llm('odd ' + word)",
    "llm(word, model=word)",
    "llm_batch([word, 'fail ' + word]).retry()",
    "llm_map(word, {word: word, 'b': word + '!'}, returns=int)",
    "from typing import Literal; llm_map(word, [word, 'x'], returns=Literal[word, 'y'], sample=1)",
    "llm_map(word, [word]).correct({0: word})",
    "llm_map(word, [object(), word])",
    "llm_batch([word] * 500)",
    "rlm('Child ' + word, {word: word}, instructions=word)",
    "rlm_batch([('Child ' + word, word)], max_depth=1)",
    "from pathlib import Path; rlm('Child', Path(word + '.txt'))",
    "RETURN(word)",
]


def answer(seen):
    if seen.prompt.startswith("fail"):
        return Status(400, seen.prompt)
    return Say(CANARY, finish=CANARY if seen.prompt.startswith("odd") else "stop", reasoning=CANARY)


def kept(run):
    text = run.save(f"{len(list(Path().glob('*.ipynb')))}.ipynb", data=False).read_text()
    return (text + str(journal.unpack(re.search(r'playback\(\\"([^\\]+)', text)[1], ""))).lower()


@pytest.mark.filterwarnings(f"ignore:{CANARY}")
@pytest.mark.parametrize("seed", range(5))
def test_no_text_of_the_data_is_kept(server, seed):
    chance = random.Random(seed)
    blocks = BLOCKS[seed::5] + chance.sample(BLOCKS, 2)
    Path(f"{CANARY}.txt").write_bytes(f"{CANARY} caf\xe9".encode("cp1252"))
    context, word = [
        (CANARY, "context"),
        ({CANARY: [CANARY]}, "[*context][0]"),
        (Path(f"{CANARY}.txt"), "context.split()[0]"),
        ([CANARY], "context[0]"),
        (None, "mine[0]"),
    ][seed]
    turns = [f"It says {CANARY}.\n" + repl(f"word = {word}\n{block}") for block in blocks]
    child = [repl(f"RETURN({CANARY!r})")]
    server.plays(
        {"Root": [*turns, repl("RETURN(1)")], "Child": child, "More": [repl("print(word)\nRETURN(2)")]}
    )
    server.sub = answer
    mine = {"mine": [CANARY], CANARY: 0}
    run = rlm.run("Root.", context, returns=int, namespace=mine, max_calls=100, instructions=CANARY)
    assert run.value == 1 and CANARY in (run.path / journal.NAME).read_text()
    assert CANARY.lower() not in kept(run) + kept(rlm.load(run.id)) + kept(run.ask("More."))


def test_a_failed_run_and_a_departing_replay_keep_none(server):
    Path("word.txt").write_text(CANARY)
    server.script(repl("print(open('word.txt').read())"), Status(400, CANARY))
    failed = rlm.run("Root.")
    Path("word.txt").write_text(f"{CANARY} again")
    again = failed.replay()
    assert CANARY in failed.error and again.departure
    assert CANARY.lower() not in kept(failed) + kept(again)


def test_a_child_saved_by_itself_keeps_no_question(server):
    server.plays({"Root": [repl("RETURN(rlm('Child ' + context, context))")], "Child": [repl("RETURN(1)")]})
    assert CANARY.lower() not in kept(rlm.run("Root.", CANARY).children[0])


def test_a_quote_keeps_its_text_but_not_its_file_or_surroundings(server):
    Path("notes").mkdir()
    Path(f"notes/{CANARY}.txt").write_text(f"{CANARY} was paid in full, said {CANARY}.")
    server.script(repl("RETURN(['paid in full'])"))
    text = kept(rlm.run("Root.", Path("notes"), returns=list[Quote]))
    assert "paid in full" in text and CANARY.lower() not in text


def test_a_notebook_names_the_variable_that_it_lacks(server):
    server.script(repl("RETURN(sum(sales))"))
    run = rlm.run("The total?", namespace={"sales": [1, 2], "unread": 3})
    with pytest.warns(UserWarning, match=r"does not stand alone.*sales \(list\)"):
        top = "".join(json.loads(run.save("total.ipynb").read_text())["cells"][0]["source"])
    assert "sales" in top and "unread" not in top and "holds your data" not in top
