"""A record is sent with all of its content, or not at all. All replies are scripted."""

import datetime
import email
import email.policy
import enum
import io
import json
import os
import re
import sqlite3
from collections import namedtuple
from decimal import Decimal
from email.message import EmailMessage
from pathlib import Path, PurePath
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from office import docx, paragraph, pdf

from helpers import by_record, sent
from rlm_kernel import CallError, ConfigError, llm, llm_batch, llm_map

Sale = namedtuple("Sale", "town total")
Priority = enum.IntEnum("Priority", "LOW URGENT")


@pytest.fixture
def send(server):
    server.sub = by_record(lambda _: "seen")

    def records_sent(records):
        assert not llm_map("Look.", records).failures
        return sent(server)

    return records_sent


def sheet_rows():
    sheet = pytest.importorskip("openpyxl").Workbook().active
    sheet.append(["refund it", 12])
    return sheet.iter_rows()


def pdf_pages():
    return pytest.importorskip("pypdfium2").PdfDocument(io.BytesIO(pdf("a.pdf", "").read_bytes()))


def sqlite_rows():
    database = sqlite3.connect(":memory:")
    database.row_factory = sqlite3.Row
    rows = database.execute("select 'refund it' as text").fetchall()
    database.close()
    return rows


SHOW_ONLY_A_SUMMARY = {
    "matches": lambda: re.finditer(".+", "refund " * 40),
    "cells": sheet_rows,
    "pdfium pages": pdf_pages,
    "elements": lambda: ElementTree.fromstring("<all><one>refund it</one></all>"),
    "sqlite rows": sqlite_rows,
    "nested": lambda: [{"found": [re.match(".", "a")]}],
    "as a key": lambda: [{re.match(".", "a"): 1}],
    "missing files": lambda: [Path("absent.txt"), PurePath("absent.txt"), Path()],
}


@pytest.mark.parametrize("kind", SHOW_ONLY_A_SUMMARY)
def test_an_object_whose_content_is_not_known_is_unreadable(server, kind):
    records = list(SHOW_ONLY_A_SUMMARY[kind]())
    as_inputs = llm_batch([{"prompt": "Look.", "input": record} for record in records])
    for batch in (llm_map("Look.", records), as_inputs):
        assert [failure.kind for failure in batch.failures] == ["unreadable"] * len(records)
    assert records and not server.requests


@pytest.mark.parametrize("listing", [Path.iterdir, os.scandir])
def test_a_file_is_sent_as_its_text_unless_it_has_none_or_is_secret(server, listing):
    pytest.importorskip("mammoth")
    Path("in").mkdir()
    Path("in/a.txt").write_text("Refund it")
    Path("in/b.md").write_text("Café", encoding="utf-16")
    Path("in/c.bin").write_bytes(b"\0\1")
    Path("in/d.docx").write_bytes(b"damaged")
    Path("in/.env").write_text("TOKEN=made-up-for-this-test")
    server.sub = by_record(lambda _: "seen")
    found = llm_map("Look.", sorted(listing(Path("in")), key=os.fspath))
    assert sent(server) == ["Refund it", "Café"]
    assert [(each.index, each.kind) for each in found.failures] == [(n, "unreadable") for n in (0, 3, 4)]


def test_a_word_file_is_sent_as_its_text(send, server):
    pytest.importorskip("mammoth")
    docx("a.docx", paragraph("Refund it"))
    assert [text.strip() for text in send([Path("a.docx")])] == ["Refund it"]
    llm(["Read this.", Path("a.docx")])
    assert "Refund it" in server.subs[-1].prompt
    with pytest.raises(CallError, match=r"str\(path\)"):
        llm(["Read this.", Path("b.docx")])


TEXTS = [f"text {n}" for n in range(300)]
TOWNS = pd.DataFrame({"town": ["Ayr", "Ely"], "total": [1, 2]})
DAY = datetime.date(2024, 1, 2)


def by_town(value):
    return TOWNS.assign(x=[value, value]).groupby("town").x.first()


def with_towns(value):
    return [{"town": town, "x": value} for town in TOWNS.town]


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        (
            pd.DataFrame({"town": ["Ayr"] * 300 + ["Ely"], "text": [*TEXTS, "a"]})
            .groupby("town")
            .text.unique(),
            [{"town": "Ayr", "text": TEXTS}, {"town": "Ely", "text": ["a"]}],
        ),
        (by_town(DAY), with_towns("2024-01-02")),
        (by_town(Decimal("1.10")), with_towns("1.10")),
        (by_town(pd.Timestamp(DAY)), with_towns("2024-01-02T00:00:00")),
        (pd.Series({"Oslo": 1, "Ayr": 2}), [{"index": "Oslo", "value": 1}, {"index": "Ayr", "value": 2}]),
        (TOWNS.T, [{"index": "town", "0": "Ayr", "1": "Ely"}, {"index": "total", "0": 1, "1": 2}]),
        ([pd.Index(TEXTS), pd.Categorical(TEXTS), np.array(TEXTS)], [TEXTS] * 3),
        (TOWNS.itertuples(index=False), TOWNS.to_dict("records")),
        ([Sale("Ayr", 1), Priority.URGENT], [{"town": "Ayr", "total": 1}, "URGENT"]),
        ([io.StringIO("a\nb"), {"a": 1}.keys()], [["a\n", "b"], ["a"]]),
        ([float("inf"), {"low": -np.inf}], ["Infinity", {"low": "-Infinity"}]),
    ],
)
def test_a_record_is_sent_whole_and_with_its_keys(send, records, expected):
    assert send(records) == expected


@pytest.mark.parametrize("policy", [email.policy.default, email.policy.compat32])
@pytest.mark.parametrize(
    ("encoding", "charset"),
    [("base64", "utf-8"), ("quoted-printable", "utf-8"), ("8bit", "gbk"), ("7bit", "iso-2022-jp")],
)
def test_an_email_is_sent_decoded_or_not_at_all(send, policy, encoding, charset):
    def parsed():
        return [email.message_from_bytes(mail.as_bytes(), policy=policy)]

    mail = EmailMessage()
    mail["Subject"] = "Grüße"
    mail.set_content("返金 please", cte=encoding, charset=charset)
    mail.add_attachment("Café,12", subtype="csv", cte="base64")
    text, _ = send([*parsed(), "Another."])
    assert "Subject: Grüße" in text and "返金 please" in text and "Café,12" in text
    mail.add_attachment(b"%PDF", maintype="application", subtype="pdf")
    assert "application/pdf" in llm_map("Look.", parsed())[0].message


PRICES = np.array([19.99, 0.1], dtype="float32")


@pytest.mark.parametrize(
    "make",
    [
        lambda: PRICES,
        lambda: [PRICES, PRICES],
        lambda: pd.Series(PRICES),
        lambda: pd.Series(PRICES, dtype="Float32"),
        lambda: pd.Series(PRICES, dtype="category"),
        lambda: pd.DataFrame({"price": PRICES, "town": "Ayr"}),
        lambda: pd.DataFrame({"n": [1, 2]}, pd.Index(PRICES, name="price")),
        lambda: pa.table({"price": PRICES}),
        lambda: pytest.importorskip("polars").DataFrame({"price": PRICES}),
        lambda: pytest.importorskip("polars").Series([PRICES, PRICES]),
    ],
)
def test_a_narrow_float_keeps_the_digits_that_it_was_written_with(send, make):
    assert set(re.findall(r"\d+\.\d+", json.dumps(send(make())))) == {"19.99", "0.1"}


def test_half_of_an_emoji_does_not_break_the_table(server):
    server.sub = by_record(lambda _: True)
    labels = llm_map("A complaint?", ["Love it \ud83d", "Too slow"], returns=bool)
    assert labels.table().record.tolist() == ["Love it \ud83d", "Too slow"]


@pytest.mark.parametrize("index", [[2, 1, 0], [10, 11, 12], [0, 2, 5], ["a", "b", "c"], [0, 1], [0, 1, 2, 3]])
def test_a_series_is_matched_with_a_list_only_if_its_labels_are_positions(server, index):
    server.sub = by_record(lambda _: True)
    labels, given = llm_map("A complaint?", ["a", "b", "c"], returns=bool), pd.Series(True, index)
    with pytest.raises(ConfigError, match="reset_index"):
        labels.counts(by=given)
    with pytest.raises(ConfigError, match="reset_index"):
        labels.audit(3, judge=given)
    assert labels.audit(3, judge=pd.Series(True, [0, 1, 2])).checked == 3
