"""Scripted choosers and raters, and the scores of what the operators make of them. They measure the method alone."""

import json
import random
from collections import Counter
from math import comb

import pandas as pd
from exchange import tokens_in

from rlm_kernel import llm_dedupe, llm_match, llm_top
from rlm_kernel.audit import matches


def read(data, name):
    """Two tables' names, and for each left one the labels of its matches."""
    files, mark = {"abt-buy": (("abt", "buy"), "|"), "amazon-google": (("amazon", "gp"), "#")}[name]
    left, right, pairs = (pd.read_csv(data / name / f"{each}.csv", sep=mark) for each in (*files, "gt"))
    return left.iloc[:, 1], right.iloc[:, 1], pairs.groupby("D1").D2.agg(set).to_dict()


def script(server, judge):
    """`judge` takes a record as JSON data, and gives its answer."""

    def answer(seen):
        alone = seen.texts[0].split("\n\n")[2]
        records = seen.records or {0: json.loads(alone) if alone.startswith("{") else alone}
        values = {id: judge(record) for id, record in records.items()}
        if not seen.records:
            return json.dumps(values[0])
        if "one line for each id" in seen.prompt:
            return "\n".join(f"{id} {json.dumps(value)}" for id, value in values.items())
        return json.dumps({"results": [{"id": id, "value": value} for id, value in values.items()]})

    server.sub, server.requests = answer, []


def chooser(is_same, right=1.0):
    """It picks the first true candidate. For a share of 1 - `right`, it gives another candidate or none instead."""

    def choose(asked):
        true = next(
            (int(nth) for nth, row in asked["candidates"].items() if is_same(asked["record"], row)), None
        )
        chance = random.Random(str(asked))
        others = [each for each in (None, *map(int, asked["candidates"])) if each != true]
        return true if chance.random() < right or not others else chance.choice(others)

    return choose


def tokens(server):
    return sum(seen.input_tokens + tokens_in(server.sub(seen)) for seen in server.requests)


def same_texts(left, right, truth):
    pairs = {(left[one], right[other]) for one, others in truth.items() for other in others}
    return lambda one, other: (one, other) in pairs


def scores(batch, left, right, truth):
    """Precision and recall. Rows with the same text cannot be told apart, so they count alike."""
    is_same = same_texts(left, right, truth)
    found = [
        is_same(text, right[label]) for text, label in zip(left, batch, strict=True) if label is not None
    ]
    return sum(found) / len(found), sum(found) / left.isin(left[list(truth)]).sum()


def match(server, left, right, truth, accuracy=1.0, **options):
    script(server, chooser(same_texts(left, right, truth), accuracy))
    return llm_match("The same product?", left, right, **options)


def pairwise_f1(found, true):
    def pairs(labels):
        return sum(comb(size, 2) for size in Counter(labels).values())

    return 2 * pairs(zip(found, true, strict=True)) / (pairs(found) + pairs(true))


def dedupe(server, things, accuracy=1.0, **options):
    """`things` has what each text truly is."""
    script(server, chooser(lambda one, other: things[one] == things[other], accuracy))
    return pairwise_f1(llm_dedupe("The same thing?", list(things), **options), list(things.values()))


def as_one_table(left, right, truth):
    things = {text: ("right", text) for text in right} | {text: ("left", text) for text in left}
    return things | {right[other]: ("left", left[one]) for one, others in truth.items() for other in others}


def top(server, seed, records=3000, k=20):
    """How many of the true best it finds, and its tokens over those of its first map.

    A record's worth is normal. The rater sees it with noise of half that spread and gives one of five ratings. Side
    by side it sees records with a fifth of that noise.
    """
    chance = random.Random(seed)
    worth = {
        f"Ticket {seed}-{n}: the parcel came late, and nobody has answered my emails since.": chance.gauss(
            0, 1
        )
        for n in range(records)
    }

    def judge(asked):
        own = random.Random(str(asked))
        if isinstance(asked, str):
            return 2 * min(max(round(worth[asked] + own.gauss(0, 0.5)) + 3, 1), 5)
        seen = {int(nth): worth[text] + own.gauss(0, 0.1) for nth, text in asked["candidates"].items()}
        return sorted(seen, key=seen.get, reverse=True)

    script(server, judge)
    found = llm_top("The most severe.", list(worth), k)
    best, every = pd.Series(list(worth.values())).nlargest(k).index, tokens(server)
    server.requests = [seen for seen in server.requests if "Rate the record" in seen.prompt]
    return len(set(found) & set(best)), every / tokens(server)


def coverage(server, left, right, truth, accuracy, crippled, draws, checks=100):
    """How often the intervals of precision and recall held, by the judge.

    In a `crippled` list, half of the left names are in another alphabet. The person sees only what they are offered.
    """
    if crippled:
        left = left.where(
            left.index % 2 == 0, left.map(lambda text: "".join(chr(ord(each) + 0x400) for each in text))
        )
    is_same, held = same_texts(left, right, truth), {"known answers": [], "a person": []}
    for draw in range(draws):
        batch = match(
            server, left, right, truth, accuracy, name=f"audit-{accuracy}-{crippled}-{draw}", per_call=90
        )
        true = scores(batch, left, right, truth)
        said = dict(zip(left.index, batch, strict=True))
        known = {
            at: said[at]
            if said[at] is not None and is_same(left[at], right[said[at]])
            else min(truth.get(at, ()), default=None)
            for at in left.index
        }
        audits = [batch.audit(checks, judge=known)]
        figures = [(audits[0].precision, audits[0].recall)]
        if draw < draws // 4:  # The wider search is slow.
            drawn = batch.audit(checks, judge={}, coder="ann").unchecked.index
            table = batch._ledger.span.table
            seen = {
                at: known[at]
                if known[at] is not None and right[known[at]] in matches.offered(table, at).values()
                else None
                for at in drawn
            }
            audits.append(batch.audit(checks, judge=seen, coder="ann"))
            figures.append((audits[1].precision, audits[1].recall))
        for results, both in zip(held.values(), figures, strict=False):
            results.append([each.low <= value <= each.high for each, value in zip(both, true, strict=True)])
    return {judge: pd.DataFrame(results).mean().round(2).tolist() for judge, results in held.items()}
