"""Reads a document or an image just under each limit, each in a new process, and prints its time and memory."""

import contextlib
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))
from office import docx, line, paragraph, pdf, xlsx


def numbers(count):
    """As Excel writes them, 20 to a row."""
    cells = "".join(f'<c r="{column}{{0}}"><v>{{0}}.5</v></c>' for column in "ABCDEFGHIJKLMNOPQRST")
    return "".join(f'<row r="{row}">{cells.format(row)}</row>' for row in range(1, count // 20 + 1))


def image(name, mode, side, **options):
    Image.new(mode, (side, side), (200, 0, 0, 100)[: len(mode)]).save(name, **options)
    return name


CASES = {
    "xlsx, one merged range of 17 billion cells": lambda: xlsx(
        "a.xlsx", numbers(20), "<mergeCells><mergeCell ref='A1:XFD1048576'/></mergeCells>"
    ),
    "xlsx, a million cells": lambda: xlsx("a.xlsx", numbers(10**6)),
    "xlsx, 5.5 million cells": lambda: xlsx("a.xlsx", numbers(5_500_000)),
    "xlsx, 20 million cells, nearly all gaps": lambda: xlsx(
        "a.xlsx", "<row r='1000000'><c r='T1000000'><v>1</v></c></row>"
    ),
    "docx, 249,000 paragraphs": lambda: docx("a.docx", paragraph("The parcel was late. " * 4) * 249_000),
    "PDF, 10,000 pages": lambda: pdf("a.pdf", *[line("The parcel was late. " * 4)] * 10_000),
    "PNG, 119 million pixels": lambda: image("a.png", "RGBA", 10_900, compress_level=1),
    "JPEG, progressive, 119 million pixels": lambda: image("a.jpg", "RGB", 10_900, progressive=True),
    "WebP, 40 million pixels": lambda: image("a.webp", "RGBA", 6300, lossless=True, method=0),
}


def measure(path):
    from rlm_kernel.inputs.images.attachments import Attachments

    started = time.process_time()
    Attachments().text(path)
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    print(f"{time.process_time() - started:.1f} s of CPU, {peak // 1000} MB at the peak")


if __name__ == "__main__":
    if sys.argv[1:]:
        sys.exit(measure(Path(sys.argv[1])))
    script = Path(__file__).resolve()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for name, make in CASES.items():
            path = Path(make())
            print(f"{name} ({path.stat().st_size:,} bytes): ", end="", flush=True)
            subprocess.run([sys.executable, script, path], check=False)
