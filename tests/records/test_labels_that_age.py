"""What becomes of people's labels when the type or the columns change, or an old cell runs. Replies are scripted."""

from dataclasses import dataclass, make_dataclass
from pathlib import Path
from typing import Literal

import pandas as pd
import pytest

from helpers import by_record
from rlm_kernel import llm_map, rlm
from rlm_kernel.audit.audit import Findings, Review
from rlm_kernel.audit.checks import AuditName
from rlm_kernel.audit.labelling import labelling_of

Old, New = Literal["refund", "other"], Literal["refund", "shipping", "other"]
ROWS = [f"{kind} {n}" for n in range(20) for kind in ("refund", "shipping", "other")]


def review(batch, size, verdict):
    """A person's review, through the steps that the widget and the terminal take."""
    span = batch._ledger.span
    session = Review(Findings(span, AuditName(None), labelling_of(span.table, None)), size)
    while (slot := session.slot) is not None:
        session.give(session.findings.labelling.code(verdict(ROWS[slot])))
    return session


def test_a_verdict_from_before_a_new_label_is_not_taken_for_the_truth(server, capsys):
    server.sub = by_record(old := lambda row: "refund" if "refund" in row else "other")
    review(llm_map("Topic?", ROWS, returns=Old, name="topic"), 30, old)
    server.sub = by_record(new := lambda row: row.split()[0])
    topics = llm_map("Topic?", ROWS, returns=New, name="topic")
    assert topics.count("shipping") < 20 and "had other choices" in capsys.readouterr().err
    review(topics, 30, new)
    assert topics.counts().low["shipping"] <= 20 <= topics.counts().high["shipping"]
    assert review(topics, 60, new).skipped == 0
    assert topics.counts().loc["shipping"].tolist() == [20] * 4


def test_an_old_cell_stores_nothing_and_does_not_overrule_a_colleague(server, capsys):
    server.sub = by_record(lambda _: "other")

    def correct(coder, value, **options):
        rlm.configure(coder=coder)
        return llm_map("Topic?", ROWS, returns=New, name="topic").correct({0: value}, **options)[0]

    assert (correct("ann", "refund"), correct("bob", "shipping")) == ("refund", "shipping")
    before = Path("rlm-labels/topic.jsonl").read_text()
    assert (correct("ann", "refund"), correct("bob", "shipping")) == ("shipping", "shipping")
    assert Path("rlm-labels/topic.jsonl").read_text() == before
    assert capsys.readouterr().err.count("it has been overruled") == 1
    assert correct("ann", "refund", insist=True) == "refund"


@pytest.mark.parametrize(
    ("columns", "returns", "said"),
    [(["text", "n"], New, "none is among these"), (["text"], bool, "do not fit this type")],
)
def test_labels_are_never_left_out_in_silence(server, capsys, columns, returns, said):
    frame = pd.DataFrame({"text": ROWS, "n": 1})
    server.sub = by_record(lambda _: "other")
    llm_map("Topic?", frame[["text"]], returns=New, name="topic").correct({0: "refund"})
    llm_map("Topic?", frame[["text"]], returns=New, name="topic")
    assert said not in capsys.readouterr().err
    server.sub = by_record(lambda _: False if returns is bool else "other")
    llm_map("Topic?", frame[columns], returns=returns, name="topic")
    assert said in capsys.readouterr().err


@dataclass
class Reading:
    topic: New


def test_a_correction_holds_when_the_type_gains_a_field(server):
    server.sub = by_record(lambda _: {"topic": "other"})
    llm_map("Read.", ROWS[:2], returns=Reading).correct({0: Reading("refund")})
    server.sub = by_record(lambda _: {"topic": "other", "urgent": True})
    Wider = make_dataclass("Wider", [("topic", New), ("urgent", bool)])
    assert llm_map("Read.", ROWS[:2], returns=Wider) == [Wider("refund", True), Wider("other", True)]
