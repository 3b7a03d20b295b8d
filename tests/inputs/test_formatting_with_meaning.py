"""Formatting that changes what a document says."""

from pathlib import Path

import pytest
from office import docx, paragraph, pdf, run

from rlm_kernel.inputs import files

openpyxl = pytest.importorskip("openpyxl")
pytest.importorskip("pypdfium2")
pytest.importorskip("mammoth")
UP = '<w:vertAlign w:val="superscript"/>'
SYMBOL = '<w:rFonts w:ascii="Symbol"/>'


def styled(text, look):
    return run(text).replace("<w:r>", f"<w:r><w:rPr>{look}</w:rPr>")


def drop_down(chosen):
    entries = '<w:listEntry w:val="Approved"/><w:listEntry w:val="Rejected"/>'
    return (
        f'<w:r><w:fldChar w:fldCharType="begin"><w:ffData><w:ddList>{chosen}{entries}</w:ddList></w:ffData>'
        '</w:fldChar></w:r><w:r><w:fldChar w:fldCharType="end"/></w:r>'
    )


@pytest.mark.parametrize(
    ("runs", "text"),
    [
        (run("10") + styled("-3", UP), "10^-3"),
        (run("2019") + styled("1,2", UP), "2019^(1,2)"),
        (run("10") + styled("1", UP) + styled("2", UP), "10^12"),
        (run("1") + styled("st", UP), "1st"),
        (run("101") + styled("2", '<w:vertAlign w:val="subscript"/>'), "101_2"),
        (run("10") + styled("6", '<w:rStyle w:val="Up"/>'), "10^6"),
        (styled("500", '<w:strike w:val="0"/><w:dstrike/>') + run("400"), "[struck out: 500]400"),
        (styled("500", '<w:dstrike w:val="0"/>'), "500"),
        (run("5 ") + styled("m", SYMBOL) + styled("\uf06d", SYMBOL) + run("g"), "5 μμg"),
        (drop_down('<w:result w:val="1"/>'), "Rejected"),
        (drop_down(""), "Approved"),
        (f"<w:r><w:ruby><w:rt>{run('とう')}</w:rt><w:rubyBase>{run('東')}</w:rubyBase></w:ruby></w:r>", "東"),
    ],
)
def test_word_text_says_what_the_page_shows(runs, text):
    styles = f'<w:style w:type="character" w:styleId="Up"><w:rPr>{UP}</w:rPr></w:style>'
    assert files.read(docx("a.docx", f"<w:p>{runs}</w:p>", styles=styles)) == f"{text}\n"


def test_a_row_that_starts_late_keeps_its_columns():
    row = f'<w:tr><w:trPr><w:gridBefore w:val="2"/></w:trPr><w:tc>{paragraph("7")}</w:tc></w:tr>'
    assert files.read(docx("a.docx", f"<w:tbl>{row}</w:tbl>")) == "|  |  | 7 |\n"


@pytest.mark.parametrize("matrix", ["1 0 0 1", "0 1 -1 0", "2 0 0 2"])
@pytest.mark.parametrize(
    ("base", "rise", "small", "text"),
    [
        ("10", 5, "6", "10^6"),
        ("10", 4, "-12", "10^-12"),
        ("in 2019.", 4, "1,2", "in 2019.^(1,2)"),
        ("$500", 0, "1", "$5001"),
        ("CO", -3, "2", "CO2"),
    ],
)
def test_raised_text_of_a_pdf_is_marked(matrix, base, rise, small, text):
    drawn = f"BT {matrix} 200 300 Tm /F1 12 Tf ({base}) Tj /F1 8 Tf {rise} Ts ({small}) Tj 0 Ts /F1 12 Tf ( or so) Tj ET"
    assert files.read(pdf("a.pdf", drawn)).partition("\n")[2].split() == f"{text} or so".split()


@pytest.mark.parametrize(
    ("value", "number_format", "text"),
    [
        (0, '"Yes";;"No"', "0 [shown as No]"),
        (1, '"Yes";;"No"', "1 [shown as Yes]"),
        (-1, '"Yes";;"No"', "-1"),
        (0, '0 "Dr";0 "Cr";0', "0"),
        (0, '$0;-$0;"-"', "$0"),
        (12345678, r"000\-00\-0000", "012345678"),
    ],
)
def test_a_number_gets_the_words_of_its_own_section(value, number_format, text):
    book = openpyxl.Workbook()
    book.active.cell(1, 1, value).number_format = number_format
    book.save("a.xlsx")
    assert files.read(Path("a.xlsx")) == f"{text}\n"


def test_struck_out_and_raised_text_of_a_workbook_is_marked():
    from openpyxl.cell.rich_text import CellRichText, InlineFont, TextBlock

    book = openpyxl.Workbook()
    book.active.append(["cancelled", 5, CellRichText("500", TextBlock(InlineFont(b=True), "400"))])
    for cell in book.active[1]:
        cell.font = openpyxl.styles.Font(strike=True)
    power, old = (
        TextBlock(InlineFont(vertAlign="superscript"), "6"),
        TextBlock(InlineFont(strike=True), "May"),
    )
    book.active.append([CellRichText("10", power), CellRichText(old, "June"), "kept"])
    book.save("a.xlsx")
    assert files.read(Path("a.xlsx")).splitlines() == [
        "[struck out: cancelled],[struck out: 5],[struck out: 500]400",
        "10^6,[struck out: May]June,kept",
    ]
