"""What a document holds is in its text, or the user and the model are told."""

import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from office import PICTURE, docx, line, paragraph, pdf, run

from helpers import command
from loopback import repl
from rlm_kernel import ConfigError, Quote, llm, rlm
from rlm_kernel.inputs import files
from rlm_kernel.inputs.documents.pdf import pdf_pages, render_page
from rlm_kernel.kernels import sandbox

openpyxl = pytest.importorskip("openpyxl")
pytest.importorskip("pypdfium2")
pytest.importorskip("mammoth")
SANDBOXED = pytest.param(
    True, marks=pytest.mark.skipif(bool(sandbox.unavailable()), reason="needs bubblewrap")
)
STRAY = "señal\n".encode() * 20_000 + b"\xff"


@pytest.fixture
def read(server):
    """The context and the notices, of which the model must have been shown each."""
    server.turn = repl("RETURN(context)")

    def read(path):
        done = rlm.run("Give it.", Path(path))
        assert all(notice in server.turns[-1].prompt for notice in done.notices)
        return done.value, "\n".join(done.notices)

    return read


def test_pages_are_marked_and_scans_named_even_under_a_stamp(read):
    path = pdf("a.pdf", line("Total 5"), PICTURE, PICTURE + line("Scanned by Acme, page 3", 20), line("End"))
    text, notices = read(path)
    assert "[page 1 of 4]\nTotal 5\n" in text and "Scanned by Acme" in text and "llm([prompt, path])" in text
    assert "pages 2-3 of 4" in notices and "pages 2-3 of 4" in text
    assert [page.is_scan for page in pdf_pages(path)] == [False, True, True, False]
    assert render_page(path, 1, 500).size == (354, 500)


def test_a_trace_saved_without_data_names_no_file(read):
    read(pdf("payroll.pdf", line("Total 5"), PICTURE))
    assert rlm.load(rlm.last.save("bare", data=False)).notices == [
        "A notice about a file. Left out, with the data."
    ]


def test_a_path_that_a_block_gives_to_a_child_is_noticed(server):
    pdf("a.pdf", line("Total 5"), PICTURE)
    server.script(repl("from pathlib import Path\nRETURN(rlm('Read.', Path('a.pdf')))"), repl("RETURN(1)"))
    assert "page 2 of 2" in rlm.run("Go.", max_depth=2).notices[0]


def test_a_page_of_text_over_a_picture_is_no_scan(read):
    path = pdf("a.pdf", PICTURE + "".join(line("Some words. " * 5, 20 * n) for n in range(1, 30)))
    assert not pdf_pages(path)[0].is_scan and "pictures on page 1 are left out" in read(path)[1]


def test_a_pdf_with_no_text_is_given_as_its_path(read):
    value, notices = read(pdf("a.pdf", PICTURE, PICTURE))
    assert value == Path("a.pdf").absolute() and "a.pdf: it has no text" in notices


def test_a_filled_in_field_is_read(read):
    field = "/Subtype /Widget /FT /Tx /T (total) /V (941.50) /DA (/Helv 10 Tf) /F 4 /Rect [50 600 200 620]"
    path = pdf("a.pdf", line("Total:"), page_keys=f"/Annots [<< /Type /Annot {field} >>]")
    assert "941.50" in read(path)[0]


def zipped(name, part, megabytes):
    with (
        zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open(part, "w") as file,
    ):
        file.writelines(b" " * 10**6 for _ in range(megabytes))


def workbook(*rows, change=lambda sheet: None):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    change(book.active)
    book.save("a.xlsx")
    return "a.xlsx"


LOCKED = f"/Encrypt << /Filter /Standard /V 1 /R 2 /P -4 /O <{'ab' * 32}> /U <{'cd' * 32}> >> /ID [<00> <00>]"


@pytest.mark.parametrize(
    ("name", "make", "reason"),
    [
        ("a.pdf", lambda: pdf("a.pdf", line("x"), trailer=LOCKED), "encrypted"),
        ("a.pdf", lambda: Path("a.pdf").write_text("text"), "damaged"),
        ("a.pdf", lambda: pdf("a.pdf", *[""] * 10_001), "10,001 pages, and the limit is 10,000"),
        ("a.docx", lambda: Path("a.docx").write_bytes(b"\xd0\xcf\x11\xe0" + bytes(600)), "encrypted"),
        ("a.docx", lambda: docx("a.docx", "<w:p>"), "damaged"),
        ("a.docx", lambda: zipped("a.docx", "word/document.xml", 51), "the limit is 50,000,000"),
        (
            "a.xlsx",
            lambda: workbook([1], change=lambda sheet: sheet.cell(10**6, 16_000, 1)),
            "cells, and the limit",
        ),
    ],
)
def test_a_document_that_cannot_be_read_is_refused_with_the_reason(read, name, make, reason):
    make()
    with pytest.raises(ConfigError, match=reason):
        read(name)


def test_a_word_file_keeps_every_part_as_typed(read):
    box = f"<w:txbxContent>{paragraph('In a box')}</w:txbxContent>"
    marks = '<w:r><w:footnoteReference w:id="7"/><w:endnoteReference w:id="2"/><w:commentReference w:id="0"/></w:r>'
    body = [
        paragraph("order_id *a* &lt;b&gt;", marks),
        paragraph("Pay ", f"<w:del><w:r><w:delText>5</w:delText></w:r></w:del><w:ins>{run(7)}</w:ins>"),
        paragraph("Dear ", f'<w:fldSimple w:instr="MERGEFIELD name">{run("Ann")}</w:fldSimple>'),
        f"<w:p><w:r><mc:AlternateContent><mc:Choice><w:drawing>{box}</w:drawing></mc:Choice>"
        f"<mc:Fallback><w:pict>{box}</w:pict></mc:Fallback></mc:AlternateContent></w:r></w:p>",
        "<w:p><w:r><w:drawing><a:blip/></w:drawing></w:r></w:p>",
        f"<w:tbl><w:tr><w:tc>{paragraph('a')}</w:tc><w:tc><w:p/></w:tc><w:tc>{paragraph('c')}</w:tc></w:tr></w:tbl>",
    ]
    path = docx(
        "a.docx",
        "".join(body),
        header1=paragraph("INV-0042"),
        footer1=paragraph("VAT 9"),
        footnotes=f'<w:footnote w:id="7">{paragraph("Net")}</w:footnote>',
        endnotes=f'<w:endnote w:id="2">{paragraph("Last")}</w:endnote>',
        comments=f'<w:comment w:id="0" w:author="Bo">{paragraph("Sure?")}</w:comment>',
    )
    text, notices = read(path)
    assert text.strip().split("\n\n") == [
        *("[header]", "INV-0042", "[end of header]", "order_id *a* <b>[footnote 1][endnote 1][comment 0]"),
        *("Pay 7", "Dear Ann", "In a box", "[picture left out]", "| a |  | c |", "[footer]", "VAT 9"),
        *("[footnote 1] Net", "[endnote 1] Last", "[comment 0 by Bo] Sure?"),
    ]
    assert "1 picture" in notices and "tracked changes" in notices


def test_text_in_an_unknown_element_is_named_as_left_out(read):
    assert "left out: novel" in read(docx("a.docx", paragraph("a", f"<w:novel>{run('b')}</w:novel>")))[1]


@pytest.mark.parametrize(
    ("value", "number_format", "shown"),
    [
        (5, '"$"#,##0.00', "$5"),
        (5, "[$€-407]#,##0.00", "€5"),
        (-5.125, r"#,##0.00\ [$CHF];[Red]-#,##0.00", "-5.125 CHF"),
        (5, '_("£"* #,##0.00_);_("£"* \\(#,##0.00\\)', "£5"),
        (0.07, "0%", "7%"),
        (501, "00000", "00501"),
        (1234.5678, "0.00E+00", "1234.5678"),
        (2500000, '$0.0,,"M"', "$2500000"),
        (5551234567, r"\(000\)\ 000\-0000", "5551234567"),
        ("=1+2", "General", "=1+2"),
    ],
)
def test_a_cell_keeps_its_unit_and_all_its_digits(value, number_format, shown):
    path = workbook([value], change=lambda sheet: setattr(sheet["A1"], "number_format", number_format))
    assert files.read(Path(path)) == f"{shown}\n"


def test_formulas_and_hidden_cells_are_given_and_named(read):
    def change(sheet):
        sheet.row_dimensions[2].hidden = True
        sheet.cell(10**6, 16_000).number_format = "0.0"
        (other := sheet.parent.create_sheet("Rates")).append([9])
        other.sheet_state = "veryHidden"

    text, notices = read(workbook([1], [2], ["=A1+A2"], change=change))
    assert text == "## Sheet\n1\n2\n=A1+A2\n## Rates (hidden)\n9\n"
    assert "1 formula" in notices and "row 2 of 'Sheet'; the sheet 'Rates'" in notices


@given(st.text("a\r\né€😀", max_size=30), st.integers(65_500, 65_540), st.sampled_from(["utf-8", "utf-16"]))
def test_text_is_the_same_wherever_its_pieces_end(end, length, encoding):
    text = "x" * length + end
    assert files.decode(text.encode(encoding)) == text.replace("\r\n", "\n").replace("\r", "\n")


@pytest.mark.full_size
def test_windows_1252_is_noticed_by_path_and_by_pipe(read):
    Path("a.txt").write_bytes(STRAY)
    said = "it is not valid UTF-8 at byte 140,000, so it was read as Windows-1252"
    assert said in read("a.txt")[1] and said in command("rlm", "Give it.", stdin=STRAY).stderr


@pytest.mark.parametrize("sandboxed", [False, SANDBOXED])
@pytest.mark.parametrize("in_child", [False, True])
@pytest.mark.quick_cases(1)
def test_a_folders_files_are_noticed_as_they_are_read_and_in_bounds(server, sandboxed, in_child):
    Path("in/deep").mkdir(parents=True)
    for number in range(1000):
        Path(f"in/{number}.txt").write_bytes(b"caf\xe9")
    Path("in/deep/bad.docx").write_text("text")
    delegating = [repl("RETURN(rlm_batch([('Read.', context)])[0])")] * in_child
    server.script(
        *delegating, repl("texts = [*context.values(), *context.values()]"), repl("RETURN(len(texts))")
    )
    done = rlm.run("Go.", Path("in"), sandbox=sandboxed, max_depth=2)
    assert done.value == 2002 and len(done.notices) == 7
    for said in ("deep/bad.docx: it cannot be read", "995 more files with text read as Windows-1252"):
        assert said in "".join(done.notices) and said in server.turns[-1].prompt
    assert done.replay().departure is None


@pytest.mark.parametrize(
    ("number_format", "rows"),
    [
        ('#,##0.00 "Dr";#,##0.00 "Cr"', ["5 Dr", "-5"]),
        ('"$"#,##0.00_);[Red]\\("$"#,##0.00\\)', ["$5", "-$5"]),
        ('#,##0 "€";\\-#,##0 "€"', ["5 €", "-5 €"]),
        ('[>=100]0 "large";0 "small"', ["5", "-5"]),
    ],
)
def test_a_number_never_gets_the_words_of_another_section_of_its_format(read, number_format, rows):
    book = openpyxl.Workbook()
    for row, number in enumerate([5, -5], 1):
        book.active.cell(row, 1, number).number_format = number_format
    book.save("a.xlsx")
    assert read("a.xlsx")[0].splitlines() == rows


def test_hidden_words_get_a_notice_and_a_bar_shifts_no_column(read):
    hidden = "<w:r><w:rPr><w:vanish/></w:rPr><w:t>Old price</w:t></w:r>"
    table = f"<w:tbl><w:tr><w:tc>{paragraph('a|b')}</w:tc><w:tc>{paragraph('c')}</w:tc></w:tr></w:tbl>"
    text, notices = read(docx("a.docx", paragraph("Price ", hidden) + table))
    assert "| a\\|b | c |" in text and "hidden in Word" in notices


@pytest.mark.parametrize("sandboxed", [False, SANDBOXED])
@pytest.mark.quick_cases(1)
def test_the_root_can_send_the_scans_of_the_pdf_that_is_its_context(server, sandboxed):
    path = pdf("a.pdf", line("Total 5"), PICTURE).absolute()
    server.turn = repl(f"from pathlib import Path\nRETURN(llm(['Read.', Path({str(path)!r})]))")
    server.sub = lambda seen: f"{len(seen.images)} image"
    done = rlm.run("Go.", path, sandbox=sandboxed)
    assert str(path) in server.turns[0].prompt
    assert done.value == rlm.load(done.id).replay().value == "1 image"


def test_a_quote_from_a_pdf_in_a_list_is_placed_in_that_pdf(server):
    server.sub = '{"value": "Total 5"}'
    found = llm(["Find\nthe total.", pdf("a.pdf", line("Total 5"))], returns=Quote)
    assert (found.line, llm(["Find\nit.", "Total 5"], returns=Quote).line) == (2, 1)
