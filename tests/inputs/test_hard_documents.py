"""Files that are small on disk and vast when opened, and parts of documents that libraries drop or garble."""

import hashlib
import subprocess
import sys
from pathlib import Path

import pytest
from office import docx, line, pdf, xlsx
from PIL import Image, ImageOps

from helpers import sized
from rlm_kernel import ConfigError, Scripted, llm_map
from rlm_kernel.inputs import files

pytest.importorskip("openpyxl")
pypdfium2 = pytest.importorskip("pypdfium2")
pytest.importorskip("mammoth")
_MEASURE = """
import re, sys
from pathlib import Path
from rlm_kernel import Scripted, llm_map
def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1]) // 1000
model = Scripted(lambda prompt: "seen")
llm_map("Warm up.", ["text"], model=model)
from rlm_kernel.inputs import files
before, path = peak(), Path(sys.argv[1])
assert list(llm_map("Look.", [path], model=model)) == ["seen"] if path.suffix == ".png" else files.read(path)
print(peak() - before)
"""
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def added_megabytes(path):
    return int(subprocess.run([sys.executable, "-c", _MEASURE, path], capture_output=True, check=True).stdout)


def row(text):
    return f"<row><c t='inlineStr'><is><t>{text}</t></is></c></row>"


@pytest.mark.parametrize(
    "vast",
    [
        "<mergeCells><mergeCell ref='A1:XFD1048576'/></mergeCells>",
        "<hyperlinks><hyperlink ref='A1:XFD1048576' location='A1'/></hyperlinks>",
        "<dimension ref='A1:XFD1048576'/>",
    ],
)
def test_a_range_of_billions_of_cells_costs_nothing(vast):
    assert files.read(xlsx("a.xlsx", row("Late parcel"), vast)) == "Late parcel\n"


def test_excels_escapes_become_their_characters():
    stored = row("Slow._x000D_\nBad.") + row("_xD83D__xDE00_") + row("_x005F_x000D_")
    assert files.read(xlsx("a.xlsx", stored)) == '"Slow.\nBad."\n😀\n_x000D_\n'


@on_linux
@pytest.mark.full_size
def test_a_workbook_takes_little_more_memory_than_its_text():
    rows = f"<row>{'<c><v>1234</v></c>' * 20}</row>" * sized(quick=10_000, full=50_000)
    assert added_megabytes(xlsx("a.xlsx", rows)) < 55


@pytest.mark.full_size
def test_a_word_file_of_countless_elements_is_refused():
    with pytest.raises(ConfigError, match="XML elements"):
        files.read(docx("a.docx", "<w:p/>" * 1_000_001))


@on_linux
@pytest.mark.full_size
def test_a_large_image_is_held_only_once():
    side = sized(quick=6000, full=10_900)
    Image.new("RGBA", (side, side), (200, 0, 0, 100)).save("a.png", compress_level=1)
    assert added_megabytes("a.png") < 4 * side**2 / 10**6 + 150


def test_an_image_of_an_absurd_shape_is_refused():
    Image.new("1", (1, 70_000)).save("a.png")
    assert "on a side" in llm_map("Look.", [Path("a.png")], model=Scripted(["seen"])).failures[0].message


@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_the_id_of_a_pil_image_is_the_hash_of_its_upright_pixels(orientation):
    image = Image.effect_noise((70, 150), 50).convert("RGB")
    image.getexif()[0x0112] = orientation
    upright = ImageOps.exif_transpose(image)
    id = hashlib.sha256(repr(upright.size).encode() + upright.tobytes()).hexdigest()[:24]
    assert id in llm_map("Look.", [image], model=Scripted(lambda prompt: prompt))[0]


def annotated(content, *annotations):
    listed = " ".join(f"<< /Type /Annot {each} >>" for each in annotations)
    return files.read(pdf("a.pdf", content, page_keys=f"/Annots [{listed}]")).partition("\n")[2]


def test_comments_and_struck_out_words_of_a_pdf_are_in_its_text():
    over = "/Rect [48 697 200 710] /QuadPoints [48 710 200 710 48 697 200 697]"
    text = annotated(
        line("The fee is 500.") + line("Pay in May.", 688),
        "/Subtype /Text /Rect [300 300 320 320] /Contents (We agreed 300)",
        "/Subtype /FreeText /Rect [300 400 420 420] /Contents (Typed on top)",
        f"/Subtype /Highlight {over} /Contents (Too high)",
        f"/Subtype /StrikeOut {over}",
        "/Subtype /Link /Rect [0 0 9 9] /Contents (A link)",
    )
    assert text.splitlines() == [
        "The fee is 500.",
        "Pay in May.",
        "[comment: We agreed 300]",
        "[comment: Typed on top]",
        '[comment on "The fee is 500.": Too high]',
        "[struck out: The fee is 500.]",
    ]


def test_a_pdfs_attachments_are_named_as_left_out(capsys):
    with pypdfium2.PdfDocument(pdf("plain.pdf", line("See the annex."))) as document:
        document.new_attachment("annex.csv").set_data(b"1,2")
        document.save("a.pdf")
    assert "[attached files left out]" in files.read(Path("a.pdf"))
    llm_map("Read.", [Path("a.pdf")], model=Scripted(["seen"]))
    said = capsys.readouterr().err
    assert "a.pdf: the files that are attached" in said and "1 PDF had attached files" in said


def test_each_tick_box_stands_beside_its_words():
    def box(name, state, left, bottom):
        place = f"/Rect [{left} {bottom} {left + 10} {bottom + 10}]"
        return f"/Subtype /Widget /FT /Btn /T ({name}) /V /{state} /AS /{state} {place} /AP << /N << /Yes 5 0 R >> >>"

    boxes = (
        box("a", "Yes", 35, 699),
        box("b", "Off", 35, 679),
        box("c", "Yes", 80, 659),
        box("d", "Off", 400, 99),
    )
    content = line("By post") + line("By phone", 680) + line("Never", 660)
    assert annotated(content, *boxes).splitlines() == [
        "[ticked: a] By post",
        "[not ticked: b] By phone",
        "Never [ticked: c]",
        "[not ticked: d]",
    ]


@pytest.mark.parametrize(
    ("glyphs", "word"),
    [
        (["س", "لا", "م"], "سلام"),
        (["س", "\ufefb", "م"], "سلام"),
        (["لا", "مح", "د"], "لامحد"),
        (["ب", "\u0627", "لله"], "بالله"),
        (["ש", "ל", "וֹ", "ם"], "שלוֹם"),
        (["س", "\u0627", "ل", "م"], "سالم"),
    ],
)
def test_the_letters_of_a_ligature_keep_their_order(glyphs, word):
    codes = " ".join(f"<{65 + at:02x}> <{each.encode('utf-16-be').hex()}>" for at, each in enumerate(glyphs))
    letters = f"1 begincodespacerange <00> <ff> endcodespacerange {len(glyphs)} beginbfchar {codes} endbfchar"
    # The second page's stream, which is object 7, is the font's table of letters.
    path = pdf("a.pdf", line("ABCD"[: len(glyphs)][::-1]), letters, font_keys="/ToUnicode 7 0 R")
    assert word in files.read(path).splitlines()
