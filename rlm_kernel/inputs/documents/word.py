"""Reads a Word file with its words as typed, by mammoth, after handing it the parts that it would skip."""

from __future__ import annotations

import io
import re
import zipfile
from collections import Counter
from itertools import groupby
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, SubElement, fromstring, tostring

from ...errors import require
from ...support.text import plural
from .limits import check, check_characters
from .marks import raised, struck
from .office import Package, opened
from .remarks import Reading

MOST_XML = 50_000_000
MOST_NODES = 1_000_000  # Elements and attributes. mammoth holds them all in memory.
_STORIES = ("document", "hdr", "ftr", "footnotes", "endnotes", "comments")  # The roots of parts with text.
_UNUSED = re.compile(r"(^|/)(glossary|customXml|charts|diagrams|__MACOSX)/")
# Elements that mammoth skips, each with one that it reads to the same effect.
_READ_AS = {"ptab": "tab", "cr": "br", "rt": "del"}  # rt is a guide to pronunciation.
_READ_AS |= dict.fromkeys(("fldSimple", "dir", "bdo", "ruby", "rubyBase"), "smartTag")
_GRAPHICS = {"blip": "picture", "imagedata": "picture", "chart": "chart", "relIds": "diagram"}
_CHANGES = ("ins", "del", "moveFrom", "moveTo")


def read(path: Path) -> Reading:
    docx = require("mammoth.docx", "documents")
    found: Counter[str] = Counter()
    with opened(path, MOST_XML) as package:
        result = docx.read(_prepared(package, found))
        writer = _Writer(path, result.value)
        text = writer.whole()
    remarks = {}
    if graphics := [plural(found[kind], kind) for kind in ("picture", "chart", "diagram") if found[kind]]:
        remarks["pictures left out"] = f"left out, and marked in the text: {', '.join(graphics)}."
    if any(found[name] for name in _CHANGES):
        remarks["tracked changes"] = "it has tracked changes, and is read as if all were accepted."
    if found["vanish"]:
        remarks["hidden text"] = "the text includes words that are hidden in Word."
    if found["oMath"]:
        remarks["equations"] = "its equations are given as their symbols, without fractions or powers."
    if writer.has_numbers:
        remarks["automatic numbering"] = "its automatic numbers are counted anew, and may differ from Word's."
    ignored = (re.search(r"element was ignored: (?:.*[:}])?(\w+)", each.message) for each in result.messages)
    if skipped := sorted({match[1] for match in ignored if match and found[f"text in {match[1]}"]}):
        remarks["parts left out"] = f"the text in these elements is left out: {', '.join(skipped)}."
    return Reading(text, remarks)


def _story_names(package: Package, names: list[str]) -> list[str]:
    """The parts that hold text. A document that is too large is refused here, before any tree is built."""
    stories, nodes = [], 0
    for name in names:
        for tag, parent, attributes, _ in package.elements(name):
            nodes += 1 + len(attributes)
            check(package.path, nodes, MOST_NODES, "or more XML elements and attributes")
            if not parent and tag in _STORIES and "wordprocessingml" in str(attributes):
                stories.append(name)
    return stories


def _prepared(package: Package, found: Counter[str]) -> io.BytesIO:
    """A copy of the document's XML, with headers and footers moved into its body."""
    names = sorted(
        part.filename
        for part in package.archive.infolist()
        if part.filename.endswith((".xml", ".rels")) and part.file_size and not _UNUSED.search(part.filename)
    )
    with_text = _story_names(package, names)
    parts = {name: package.archive.read(name) for name in names}
    stories = {name: fromstring(parts[name]) for name in with_text}
    styles = fromstring(parts.get("word/styles.xml", "<styles/>"))
    for root in stories.values():
        _apply_styles(root, styles)
        _simplify(root, root.tag.partition("}")[0] + "}", found)
    bodies = [body for root in stories.values() for body in root.findall("{*}body")]
    if not bodies:
        raise ValueError("it has no document body")
    body, w, seen = bodies[0], bodies[0].tag.removesuffix("body"), {""}
    for root in stories.values():
        kind, words = _name(root), "".join(root.itertext()).strip()
        if kind in ("hdr", "ftr") and words not in seen:
            seen.add(words)
            for link in root.iter(f"{w}hyperlink"):  # Its id would mean another target in the body.
                link.tag = f"{w}smartTag"
            if kind == "hdr":
                body[:0] = [_paragraph(w, "[header]"), *root, _paragraph(w, "[end of header]")]
            else:
                body.extend([_paragraph(w, "[footer]"), *root])
    with zipfile.ZipFile(copy := io.BytesIO(), "w") as prepared:
        for name, xml in parts.items():
            prepared.writestr(name, tostring(stories[name]) if name in stories else xml)
    return copy


def _apply_styles(story: Element, styles: Element) -> None:
    """Copy each run's style into it. mammoth sees only a run's own formatting, and no double strikethrough."""
    by_id = {_attribute(style, "styleId"): style for style in styles}
    for own in story.findall(".//{*}r/{*}rPr"):
        if (id := _attribute(own.find("{*}rStyle"))) and id in by_id:
            for name in ("vertAlign", "strike", "dstrike", "rFonts"):
                own.extend(by_id[id].findall(f"{{*}}rPr/{{*}}{name}")[:1])
        double = own.find("{*}dstrike")
        if double is not None and _attribute(double) not in ("0", "false", "off"):
            own.insert(0, Element(double.tag.removesuffix("dstrike") + "strike"))


def _simplify(parent: Element, w: str, found: Counter[str]) -> None:
    """Put what mammoth reads in the place of what it does not, and count what was there."""
    children: list[Element] = []
    for child in parent:
        name = _name(child)
        found[name] += 1
        if name == "AlternateContent" and child.find("{*}Choice/{*}drawing") is not None:
            child, name = child[0], "drawing"  # Its fallback repeats it.
        if name in ("drawing", "pict", "object"):
            children += _drawn(child, w, found)
        elif name in ("oMath", "oMathPara"):
            found["oMath"] += 1
            children += _paragraph(w, f"[equation: {' '.join(filter(str.strip, child.itertext()))}]")
        elif name == "altChunk":
            found["text in altChunk"] += 1
            children.append(child)
        elif name == "fldChar" and (entries := child.findall(".//{*}listEntry")):  # A drop-down.
            chosen = _attribute(child.find(".//{*}result")) or _attribute(child.find(".//{*}default"))
            children += [child, *_paragraph(w, _attribute(entries[int(chosen or 0)]))[0]]
        elif name == "trPr" and int(skipped := _attribute(child.find("{*}gridBefore")) or "0"):
            children += [child, gap := Element(f"{w}tc")]
            SubElement(SubElement(gap, f"{w}tcPr"), f"{w}gridSpan", {f"{w}val": skipped})
        else:
            child.tag = w + _READ_AS[name] if name in _READ_AS else child.tag
            found[f"text in {name}"] += next(child.iter(f"{w}t"), None) is not None
            _simplify(child, w, found)
            children.append(child)
    parent[:] = children


def _drawn(drawing: Element, w: str, found: Counter[str]) -> list[Element]:
    """A mark for each picture, and the text boxes in the form that mammoth puts after their paragraph."""
    marks, boxes, waiting = [], Element(f"{w}pict"), [drawing]
    description = next(filter(None, (each.get("descr") for each in drawing.findall(".//{*}docPr"))), "")
    while waiting:
        if _name(element := waiting.pop()) == "txbxContent":
            _simplify(element, w, found)
            boxes.append(element)
            continue
        waiting += reversed(element)
        if kind := _GRAPHICS.get(_name(element)):
            found[kind] += 1
            label = f"{kind} left out: {description}" if description else f"{kind} left out"
            marks += _paragraph(w, f"[{label}]")[0][:]
        elif _name(element) == "textpath" and element.get("string"):  # A watermark, such as DRAFT.
            marks += _paragraph(w, f"[{element.get('string')}]")[0][:]
    return [*marks, boxes]


def _name(element: Element) -> str:
    return element.tag.rpartition("}")[2]


def _attribute(element: Element | None, name: str = "val") -> str:
    return "" if element is None else element.get(element.tag.removesuffix(_name(element)) + name, "")


def _paragraph(w: str, text: str) -> Element:
    paragraph = Element(f"{w}p")
    SubElement(SubElement(paragraph, f"{w}r"), f"{w}t").text = text
    return paragraph


def _formatting(element: Any) -> tuple[bool, str]:
    """Whether it is a struck-out run, and its alignment. A note's mark is raised, but has its brackets."""
    if type(element).__name__ != "Run" or any(hasattr(each, "note_id") for each in element.children):
        return False, "baseline"
    return element.is_strikethrough, element.vertical_alignment


class _Writer:
    """Writes mammoth's document out as plain text, in which nothing is escaped."""

    def __init__(self, path: Path, document: Any) -> None:
        self.has_numbers = False
        self._path, self._document = path, document
        self._symbols = require("mammoth.docx.dingbats", "documents").dingbats  # By font and code.
        self._linked = 0  # Characters of addresses, of which one can be used any number of times.
        self._notes: dict[tuple[str, str], str] = {}  # Their marks, in the order of the text.
        self._counted: Counter[str] = Counter()
        self._numbers: list[int] = []  # Of the latest numbered paragraph, by level.

    def whole(self) -> str:
        blocks = [self._blocks(self._document.children)]
        for key, mark in list(self._notes.items()):
            blocks.append(f"{mark} {self._blocks(self._document.notes.find_note(*key).body).strip()}")
        for comment in self._document.comments:
            author = f" by {comment.author_name}" if comment.author_name else ""
            blocks.append(f"[comment {comment.comment_id}{author}] {self._blocks(comment.body).strip()}")
        return "\n\n".join(blocks) + "\n"

    def _blocks(self, elements: list[Any]) -> str:
        return "\n\n".join(filter(str.strip, map(self._text, elements)))

    def _inline(self, elements: list[Any], font: str | None) -> str:
        """The text of some runs. Word splits text anywhere, so neighbours that look alike are marked as one."""
        whole = ""
        for (is_struck, alignment), alike in groupby(elements, _formatting):
            text = "".join(self._text(each, font) for each in alike)
            if alignment == "superscript":
                text = raised(text)
            elif alignment == "subscript" and whole[-1:].isdigit():
                text = f"_{text}"
            whole += struck(text) if is_struck else text
        return whole

    def _text(self, element: Any, font: str | None = None) -> str:
        match type(element).__name__:
            case "Text" if (font, ord("m")) in self._symbols:  # In the font Symbol, m shows as µ.
                codes = map(ord, element.value)
                return "".join(chr(self._symbols.get((font, code % 0xF000), code)) for code in codes)
            case "Text":
                return str(element.value)
            case "Tab":
                return "\t"
            case "Break":
                return "\n"
            case "Checkbox":
                return "[x]" if element.checked else "[ ]"
            case "CommentReference":
                return f"[comment {element.comment_id}]"
            case "NoteReference":
                kind = element.note_type
                self._counted[kind] += 1
                return self._notes.setdefault((kind, element.note_id), f"[{kind} {self._counted[kind]}]")
            case "Table":
                return self._table(element)
        text = self._inline(getattr(element, "children", []), getattr(element, "font", font))
        match type(element).__name__:
            case "Paragraph" if text.strip():
                return self._prefix(element) + text
            case "Hyperlink" if element.href and text not in element.href:
                self._linked += len(element.href)
                check_characters(self._path, self._linked)
                return f"{text} <{element.href}>"
        return text

    def _prefix(self, paragraph: Any) -> str:
        heading = re.fullmatch(r"heading (\d)", paragraph.style_name or "", re.I)
        prefix = "#" * int(heading[1]) + " " if heading else ""
        if paragraph.numbering is None:
            return prefix
        level = min(int(paragraph.numbering.level_index), 8)
        if not paragraph.numbering.is_ordered:
            return f"{prefix}{'  ' * level}- "
        self.has_numbers, self._numbers = True, [*self._numbers, *[0] * (level + 1)][: level + 1]
        self._numbers[level] += 1
        return f"{prefix}{'.'.join(map(str, self._numbers))}. "

    def _table(self, table: Any) -> str:
        """A table in Markdown. A merged cell's text stands once, and empty cells keep the rest in their columns."""
        lines = []
        covered: dict[int, int] = {}  # By column, the row at which its merged cell has ended.
        for number, row in enumerate(each for each in table.children if hasattr(each, "children")):
            cells: list[str] = []
            for cell in (each for each in row.children if hasattr(each, "colspan")):
                while covered.get(len(cells), 0) > number:
                    cells.append("")
                width = min(cell.colspan, 63)  # The most columns that Word allows.
                if cell.rowspan > 1:
                    covered |= dict.fromkeys(range(len(cells), len(cells) + width), number + cell.rowspan)
                text = re.sub("\n+", " / ", self._blocks(cell.children)).replace("|", "\\|")
                cells += [text] + [""] * (width - 1)
            lines.append(f"| {' | '.join(cells)} |")
        return "\n".join(lines)
