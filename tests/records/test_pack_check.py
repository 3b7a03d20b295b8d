"""A map notices when packs cost accuracy. The labellers are scripted."""

import random
from typing import Literal

import pytest
from exchange import Status, tokens_in

from helpers import by_record, sized
from rlm_kernel import Scripted, llm_map

Kind = Literal["a", "b", "c"]
RECORDS = [f"Ticket {n} says that the parcel came late and was torn." for n in range(4000)]
TRUTH = {text: "abc"[n % 3] for n, text in enumerate(RECORDS)}


def labeller(seed=0, *, noise=0.0, loss=0.0, above=1):
    """It errs at random on a share `noise`, and on `loss` more in a pack of more than `above`."""
    chance = random.Random(seed)

    def answer(seen):
        rate = noise + loss * (len(seen.records) > above)
        return by_record(
            lambda text: TRUTH[text] if chance.random() > rate else "bca"["abc".index(TRUTH[text])]
        )(seen)

    return answer


def accuracy(batch):
    return sum(map(str.__eq__, batch, TRUTH.values())) / len(batch)


def test_a_loss_in_packs_is_caught_mended_and_remembered(server, capsys):
    server.sub = labeller(loss=0.2, above=8)
    assert accuracy(llm_map("Kind?", RECORDS, returns=Kind, name="kind")) == 1
    assert "gets 5 records a call" in capsys.readouterr().err
    server.requests = []
    assert accuracy(llm_map("Kind?", RECORDS, returns=Kind, name="kind")) == 1 and not server.requests
    assert accuracy(llm_map("Kind?", RECORDS, returns=Kind)) == 1 and not server.requests
    assert accuracy(llm_map("Which kind?", RECORDS[:50], returns=Kind, name="kind")) == 1
    assert len(server.requests) == 10 and "changed its answers before" in capsys.readouterr().err
    llm_map("What kind?", RECORDS[:50], returns=Kind, name="kind", per_call=50)
    assert len(server.requests) == 11


def test_no_answer_from_a_harmful_pack_is_kept_even_if_the_budget_stops_the_rest(server):
    server.sub = labeller(loss=0.3)
    llm_map("Kind?", RECORDS, returns=Kind, sample=500)
    batch = llm_map("Kind?", RECORDS, returns=Kind, max_cost=0.15)
    assert len(batch.failures) == len(RECORDS) and "it stopped" in batch.failures[0].message
    assert accuracy(llm_map("Kind?", RECORDS[:300], returns=Kind)) == 1


def test_a_check_that_could_make_no_calls_is_not_remembered(server):
    server.sub = labeller(loss=0.3, above=30)
    assert accuracy(llm_map("Kind?", RECORDS, returns=Kind, name="kind", max_calls=45)) < 0.8
    assert accuracy(llm_map("Which kind?", RECORDS, returns=Kind, name="kind")) == 1


def test_noise_is_left_alone_and_the_check_costs_a_twentieth_at_most(server, capsys):
    for seed in range(sized(quick=2, full=10)):
        server.sub, server.requests = labeller(seed, noise=0.15), []
        guess = llm_map.estimate(f"Kind {seed}?", RECORDS, returns=Kind)
        llm_map(f"Kind {seed}?", RECORDS, returns=Kind)
        used = [[0, 0], [0, 0]]
        for seen in server.requests:
            used[bool(seen.records)][0] += seen.input_tokens + 2 * tokens_in(server.sub(seen))
            used[bool(seen.records)][1] += 1
        assert used[1][1] == 45 and 0 < used[0][0] <= 0.05 * used[1][0]
        assert guess.calls == pytest.approx(len(server.requests), rel=0.2)
    assert "records a call" not in capsys.readouterr().err


@pytest.mark.parametrize("options", [{"per_call": 90}, {"returns": str, "per_call": None}, {"sample": 990}])
def test_some_maps_are_not_checked(server, options):
    server.sub = labeller()
    llm_map("Kind?", RECORDS, **{"returns": Kind, **options})
    assert all(seen.records for seen in server.requests)


def test_a_server_that_reads_only_packs_is_soon_left_alone(server):
    server.sub = lambda seen: labeller()(seen) if seen.records else Status(500)
    assert accuracy(llm_map("Kind?", RECORDS, returns=Kind)) == 1
    assert len({seen.prompt for seen in server.requests if not seen.records}) == 1


def test_scripted_replies_are_not_checked():
    prompts = []

    def answer(prompt):
        prompts.append(prompt)
        return "\n".join(f"{line[:3]} a" for line in prompt.splitlines() if line[:3].isdigit())

    assert not llm_map("Kind?", RECORDS, returns=Kind, model=Scripted(answer)).failures and len(prompts) == 45
