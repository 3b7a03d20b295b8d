"""The review of a sample and the question of cost, by keys. The model's replies are scripted."""

import os
import re
import sys

import pytest

from helpers import BIN, by_record, command
from loopback import repl
from rlm_kernel import rlm

pexpect = pytest.importorskip("pexpect", reason="needs a pseudo-terminal")


def terminal(*words):
    env = os.environ | {"TERM": "xterm", "NO_COLOR": "1"}
    return pexpect.spawn(
        str(words[0]), [*words[1:]], env=env, encoding="utf-8", timeout=120, dimensions=(40, 160)
    )


def stored(server, records, labels=("odd", "even")):
    """A run whose model gives every record the first label."""
    server.sub = by_record(lambda _: labels[0])
    code = f"b = llm_map('Which?', context, returns={{'enum': {list(labels)}}})"
    server.script(repl(code, f"RETURN(b.count({labels[0]!r}))"))
    return rlm.run("How many?", records)


def shown(screen):
    screen.expect(r"--- Record (\d+) of \d+[^\n]*\n(.*?)\r\n.*?quit: ".replace("quit", r"q\]?uit"))
    return int(screen.match[1]), screen.match[2]


def test_a_review_hides_the_answer_takes_keys_and_goes_on_after_a_kill(server):
    run = stored(server, [f"number {n}" for n in range(12)])

    def answer(screen):
        at, text = shown(screen)
        screen.send("1" if int(text.split()[1]) % 2 else "2")
        return at

    screen = terminal(BIN / "rlm-kernel", "audit", "-n", "12")
    first = shown(screen)
    screen.send("\x1b[2~\x1b[1;5C\x1b[B\x1bOSs")  # Insert, Ctrl-Right, Down and F4, and then a skip.
    assert answer(screen) == 2 and shown(screen)[0] == 3
    screen.send("b")
    screen.expect("Record 2 of 12, where you said")
    screen.terminate(force=True)
    assert rlm.load(run.id).summary()["labels"]["checked"] == {"kim": 1}
    screen = terminal(BIN / "rlm-kernel", "audit", run.id, "-n", "12")
    assert shown(screen) == (2, first[1])
    screen.send("1" if int(first[1].split()[1]) % 2 else "2")
    assert [answer(screen) for _ in range(10)] == list(range(3, 13))
    screen.expect(pexpect.EOF)
    assert re.search(r"odd +12 +6 +6 +6", screen.before) and "6 corrections came after" in screen.before
    assert run.replay().value == 6 and run.batches[0].counts().low.tolist() == [6, 6]


@pytest.mark.full_size
def test_many_labels_are_found_by_typing_and_a_repeat_is_not_shown_again(server):
    run = stored(server, ["same"] * 5, [f"{kind}_{n}" for kind in ("card", "cash") for n in range(6)])
    screen = terminal(BIN / "rlm-kernel", "audit")
    shown(screen)
    screen.sendline("CASH")
    screen.expect("6. cash_5")
    screen.sendline("3")
    screen.expect("5 records checked by kim")
    assert run.batches[0] == ["cash_2"] * 5


def test_a_list_is_ticked_by_number_or_by_name_and_may_be_empty(server):
    server.sub = by_record(lambda _: ["late"])
    returns = {"type": "array", "items": {"enum": ["late", "broken", "rude"]}}
    server.script(repl(f"b = llm_map('Which?', context, returns={returns})", "RETURN(len(b))"))
    run = rlm.run("How many?", ["one", "two"])
    screen = terminal(BIN / "rlm-kernel", "audit")
    shown(screen)
    for typed, said in [("1", "late"), ("rud", "late, rude"), ("1", "rude"), ("2", "broken, rude")]:
        screen.sendline(typed)
        screen.expect(f"So far: {said}\r")
    screen.sendline("lost")
    screen.expect("No label has that")
    screen.sendline("1")  # The numbers on screen still hold.
    screen.expect("So far: late, broken, rude")
    screen.sendline("")
    assert shown(screen)[0] == 2
    screen.sendline("")
    screen.expect("2 records checked by kim")
    assert sorted(run.batches[0]) == [[], ["late", "broken", "rude"]]


def test_a_number_is_asked_for_again_until_it_fits(server):
    server.sub = by_record(lambda _: 3)
    server.script(repl("b = llm_map('How many days?', context, returns=int)", "RETURN(sum(b))"))
    run = rlm.run("How long?", ["one", "two"])
    screen = terminal(BIN / "rlm-kernel", "audit")
    shown(screen)
    for typed in ("soon", "", "2.5"):
        screen.sendline(typed)
        screen.expect("That does not fit")
    screen.sendline("12")
    assert shown(screen)[0] == 2
    screen.sendline("3")
    screen.expect(r"mean +3\.00 +7\.50")
    assert run.replay().value == 15


@pytest.mark.full_size
def test_the_command_takes_a_model_as_judge_and_needs_one_with_no_terminal(server):
    stored(server, list("abcd"))
    assert "needs you" in command("rlm-kernel", "audit").stderr
    server.sub = "even"
    done = command("rlm-kernel", "audit", "--judge", "endpoint/wise")
    assert "4 records checked by the model endpoint/wise" in done.stdout and "4 disagreements" in done.stdout
    assert "1. Which?" in command("rlm-kernel", "audit", "--batch", "2").stderr


@pytest.mark.parametrize(("typed", "requests"), [("y", 2), ("", 0)])
def test_a_dear_batch_waits_for_a_yes_on_a_terminal(server, typed, requests):
    code = "from rlm_kernel import *; rlm.configure(confirm_cost=0); llm_batch(['a', 'b'])"
    screen = terminal(sys.executable, "-c", code)
    screen.expect(r"llm_batch would cost about \$0\.\d+ \(2 calls.*Go on\? \[y/N\]")
    assert not server.requests
    screen.sendline(typed)
    screen.expect(pexpect.EOF)
    assert len(server.requests) == requests and ("The user declined" in screen.before) == (not requests)


def test_a_dear_call_asks_through_a_kernels_input_box_if_there_is_one(kernel, server):
    code = "rlm.configure(confirm_cost=0); llm('a')"
    assert "Nobody can be asked" in kernel.run(code).reply["evalue"]
    request = kernel.start(code, allow_stdin=True)
    assert "Go on?" in kernel.client.get_stdin_msg(timeout=60)["content"]["prompt"]
    kernel.client.input("y")
    assert kernel.finish(request).result == "'echo a'"
