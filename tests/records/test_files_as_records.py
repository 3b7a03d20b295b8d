"""A file that is given as a record is sent as its content or not at all, and its quotes name it and its page."""

import base64
import io
import re
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from office import PICTURE, docx, line, paragraph, pdf
from PIL import Image

from loopback import repl
from rlm_kernel import CallError, Failure, Quote, Scripted, llm, llm_map, partition, rlm
from rlm_kernel.kernels import sandbox
from rlm_kernel.views.widget import requests

pytest.importorskip("pypdfium2")
pytest.importorskip("mammoth")
SANDBOXED = pytest.param(
    True, marks=pytest.mark.skipif(bool(sandbox.unavailable()), reason="needs bubblewrap")
)


@dataclass
class Fee:
    evidence: Quote | None


def written(name, data):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(data)
    return Path(name)


def sent(records):
    """The batch, and all that the model was shown."""
    prompts = []
    model = Scripted(lambda prompt: prompts.append(prompt) or "seen")
    return llm_map("Read it.", records, model=model, per_call=1), "\n".join(prompts)


def test_files_are_sent_as_their_content():
    files = [
        written("a.txt", b"Late parcel"),
        docx("b.docx", paragraph("Wrong size")),
        pdf("c.pdf", line("Broken lid")),
        {"id": 7, "letter": written("d.md", b"No reply")},
    ]
    batch, prompts = sent(files)
    assert list(batch) == ["seen"] * 4
    for words in ("Late parcel", "Wrong size", "Broken lid", "No reply"):
        assert words in prompts


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: written(".env", b"KEY=hunter2"), "credentials"),
        (lambda: written(".aws/config", b"hunter2"), "credentials"),
        (lambda: {"file": written("id_rsa", b"hunter2")}, "credentials"),
        (lambda: Path("a.txt").symlink_to(written(".netrc", b"hunter2")) or Path("a.txt"), "credentials"),
        (lambda: written("a.bin", b"\0hunter2"), "is not text"),
        (lambda: written("a.docx", b"hunter2"), "damaged"),
        (lambda: Path("absent.txt"), "names no file"),
        (Path.cwd, "names no file"),
    ],
)
def test_a_file_with_no_text_to_send_fails_alone(make, reason):
    (failed, other), prompts = sent([make(), "Fine"])
    assert isinstance(failed, Failure) and failed.kind == "unreadable" and reason in failed.message
    assert other == "seen" and prompts.count("Read it.") == 1 and "hunter2" not in prompts


def test_a_prompt_cannot_hold_a_file_of_credentials():
    with pytest.raises(CallError, match="credentials"):
        llm(["Explain.", written(".env", b"KEY=hunter2")], model=Scripted(["No."]))


def test_what_reading_left_out_is_told_once_for_many_files(capsys):
    sent(
        [
            docx(f"{nth}.docx", paragraph("Hi", "<w:r><w:drawing><a:blip/></w:drawing></w:r>"))
            for nth in range(9)
        ]
    )
    said = capsys.readouterr().err
    assert "0.docx: " in said and "4 more files with pictures left out" in said


def contracts():
    """Two have the same words, on different pages."""
    fee = line("Terms", 720) + line("The fee is 500 euros.") + line("End", 680)
    return [
        pdf("a.pdf", line("Cover"), fee),
        pdf("b.pdf", line("Cover"), PICTURE, fee),
        pdf("c.pdf", *[PICTURE] * 8),
    ]


def quoting(seen):
    return '{"evidence": "fee is 500"}' if "fee is 500" in seen.prompt else '{"evidence": null}'


def test_a_quote_from_a_file_gives_the_file_and_the_page(server):
    server.sub = quoting
    a, b, scan = (each.evidence for each in llm_map("Fee?", contracts(), returns=Fee, per_call=1))
    assert (a.source, a.page, b.source, b.page, scan) == ("a.pdf", 2, "b.pdf", 3, None)


@pytest.mark.parametrize("sandboxed", [False, SANDBOXED])
def test_an_answer_keeps_the_file_and_page_of_each_quote(server, sandboxed):
    server.sub = lambda seen: '{"value": "fee is 500"}'
    contracts()
    block = "pieces = [p for n in ('a.pdf', 'b.pdf') for p in partition(context[n], 25) if 'fee' in p]\n"
    server.turn = repl(f"{block}RETURN(list(llm_map('Fee?', pieces, returns=Quote, per_call=1)))")
    done = rlm.run("Fees?", Path.cwd(), returns=list[Quote], sandbox=sandboxed)
    for run in (done, rlm.load(done.id)):
        assert [(quote.source, quote.page) for quote in run.value] == [("a.pdf", 2), ("b.pdf", 3)]
        assert "b.pdf, page 3" in run._repr_html_()


def test_quotes_from_a_list_of_paths_stay_in_their_own_files(server):
    server.sub = quoting
    kind = "from dataclasses import dataclass\n@dataclass\nclass Fee:\n    evidence: Quote | None\n"
    server.turn = repl(
        f"{kind}RETURN([f.evidence for f in llm_map('Fee?', context, returns=Fee, per_call=1)])"
    )
    quotes = rlm.run("Fees?", contracts(), returns=list[Quote | None]).summary()["quotes"]
    assert [(quote["source"], quote["page"]) for quote in quotes] == [("a.pdf", 2), ("b.pdf", 3)]


def test_each_row_names_its_file_and_every_scanned_page_opens_in_full(server):
    server.turn = repl("RETURN(list(llm_map('What?', context)))")
    run = rlm.load(rlm.run("Go.", contracts()).id)
    (batch,) = run.batch_spans()
    rows = requests.answer(run.trace, None, {"ask": "rows", "id": batch.id, "query": {"opened": 2}})
    assert all(name in rows for name in ("a.pdf", "b.pdf", "c.pdf", "Page 8"))
    ids = re.findall(r'data-ask="image" data-id="(\w+)"', rows)
    assert len(set(ids)) == 8
    opened = requests.answer(run.trace, None, {"ask": "image", "id": ids[-1]})
    assert Image.open(io.BytesIO(base64.b64decode(re.search(r'base64,([^"]+)', opened)[1]))).height == 1568


@given(st.lists(st.integers(0, 5), min_size=1, max_size=12), st.integers(12, 80), st.integers(0, 11))
def test_a_piece_of_any_size_knows_its_page(lengths, size, overlap):
    pages = (
        f"[page {page} of {len(lengths)}]\n" + "".join(f"p{page}w{nth}\n" for nth in range(length))
        for page, length in enumerate(lengths, 1)
    )
    for outer in partition("\n".join(pages), 2 * size):
        for piece in partition(outer, size, overlap=overlap):
            for word in re.finditer(r"p(\d+)w\d", piece):
                assert Quote(word[0], piece).page == int(word[1])
