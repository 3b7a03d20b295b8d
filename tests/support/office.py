"""Writes small PDF, Word and Excel files from their parts."""

import zipfile
from pathlib import Path

SPACES = (
    'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main" '
    'xmlns:mc="http://schemas.openxmlformats.org/markup-compatibility/2006" '
    'xmlns:a="http://schemas.openxmlformats.org/drawingml/2006/main" xmlns:v="urn:schemas-microsoft-com:vml"'
)
_KINDS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
PICTURE = "q 595 0 0 842 0 0 cm BI /W 1 /H 1 /CS /G /BPC 8 /F /AHx ID 80> EI Q "  # It fills the page.


def line(text, height=700):
    return f"BT /F1 10 Tf 50 {height} Td ({text}) Tj ET "


def pdf(name, *pages, trailer="", page_keys="", font_keys=""):
    """Each page is given as its content stream."""
    kids = " ".join(f"{4 + 2 * at} 0 R" for at in range(len(pages)))
    objects = [
        "<< /Type /Catalog /Pages 2 0 R /AcroForm << /Fields [] >> >>",
        f"<< /Type /Pages /Kids [{kids}] /Count {len(pages)} >>",
        f"<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica {font_keys} >>",
    ]
    for page in pages:
        keys = f"/MediaBox [0 0 595 842] /Resources << /Font << /F1 3 0 R >> >> {page_keys}"
        objects.append(f"<< /Type /Page /Parent 2 0 R {keys} /Contents {len(objects) + 2} 0 R >>")
        objects.append(f"<< /Length {len(page)} >>\nstream\n{page}\nendstream")
    text, table = "%PDF-1.4\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, each in enumerate(objects, 1):
        table += f"{len(text):010} 00000 n \n"
        text += f"{number} 0 obj\n{each}\nendobj\n"
    end = f"trailer\n<< /Size {len(objects) + 1} /Root 1 0 R {trailer} >>\nstartxref\n{len(text)}\n%%EOF\n"
    Path(name).write_bytes((text + table + end).encode())
    return Path(name)


def run(text):
    return f'<w:r><w:t xml:space="preserve">{text}</w:t></w:r>'


def paragraph(text, more=""):
    return f"<w:p>{run(text)}{more}</w:p>"


def docx(name, body, **parts):
    """`parts` are the contents of header1, footer1, footnotes, endnotes or comments."""
    with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
        for part, xml in {"document": f"<w:body>{body}</w:body>", **parts}.items():
            root = {"header1": "hdr", "footer1": "ftr"}.get(part, part)
            archive.writestr(f"word/{part}.xml", f"<w:{root} {SPACES}>{xml}</w:{root}>")
    return Path(name)


def xlsx(name, rows, after=""):
    """As a reporting tool may write it: with no part where Excel puts it, and single quotes."""

    def link(kind, target):
        return (
            f"<Relationships><Relationship Id='r' Type='{_KINDS}/{kind}' Target='{target}'/></Relationships>"
        )

    with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("_rels/.rels", link("officeDocument", "book.xml"))
        archive.writestr("_rels/book.xml.rels", link("worksheet", "/data/one"))
        archive.writestr(
            "book.xml", f"<workbook xmlns:r='{_KINDS}'><sheets><sheet name='S' r:id='r'/></sheets></workbook>"
        )
        archive.writestr("data/one", f"<worksheet><sheetData>{rows}</sheetData>{after}</worksheet>")
    return Path(name)
