"""Describes a folder: its files, its top level, and what is left out of it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from os.path import splitext

from ... import values
from ...support.text import head, plural
from ..folder import Folder, Tracked, walk

_MAPPING = "a read-only mapping of relative path to text"
_NAMED = 5
HIDDEN_TOO = "Hidden files are included."


def describe(folder: Folder, room: int, name: str) -> str:
    """Describe a folder. `name` is what code calls it, or empty where that would show a key of the user's."""
    tracked = folder.tracking.files
    shown = folder if tracked is None else tracked
    size = f"{values.size(shown)} and {plural(sum(shown.sizes.values()), 'byte')}"
    first = f"{_MAPPING}, with {size}."
    if tracked is not None:
        first = f"a folder in a git repository. Use `{name}.tracked`: {_MAPPING}, with {size}."
    if missing := _left_out(folder):
        first += f" It leaves out {plural(len(missing), 'path')}."
    lines = [
        first,
        f"A value is a str, or a Path for a binary file. {'Keys' if len(shown) < 40 else 'Some keys'}: "
        f"{values.preview([*values.evenly_spaced(shown, 20)], room)}",
        *([HIDDEN_TOO] if isinstance(shown, Tracked) else []),
        f"Path, for grep or git (in code, write `{name}.root`): {head(str(folder.root), 4096)!r}",
    ]
    if shown:
        lines += [f"Top level: {_top_level(shown, room)}", f"Types: {_types(shown, room // 4)}"]
    if tracked is not None:
        unlisted = tuple(f"{each}/" for each in tracked.left_out)
        ignored = sum(each not in tracked.sizes and not each.startswith(unlisted) for each in folder)
        lines.append(
            f"The folder itself is such a mapping too, with no hidden files, and with "
            f"{plural(ignored, 'file')} that git ignores."
        )
    return "\n".join([*lines, *remarks(folder)])


def remarks(folder: Folder) -> list[str]:
    """What both the user and the model must know, since the folder is not all that it seems."""
    found = [head(folder.tracking.remark, 600)] if folder.tracking.remark else []
    if missing := _left_out(folder):
        names = sorted(missing, key=lambda name: (missing[name] == "not on disk", name.count("/"), name))
        listed = ", ".join(f"{head(name, 100)!r} ({head(missing[name], 200)})" for name in names[:_NAMED])
        more = f" and {len(names) - _NAMED:,} more, which `.left_out` names" if len(names) > _NAMED else ""
        found.append(f"Left out: {listed}{more}.")
        if {walk.CREDENTIALS, walk.LEADS_OUT}.intersection(missing.values()):
            found[-1] += ' Only the user can include such files, by passing them or with allow=["secrets"].'
    return found


def _left_out(folder: Folder) -> dict[str, str]:
    tracked = folder.tracking.files
    return folder.left_out if tracked is None else folder.left_out | tracked.left_out


def _top_level(folder: Folder, room: int) -> str:
    """Folders come first, so that a thousand loose files cannot crowd them out."""
    counts = Counter(name.partition("/")[0] for name in folder if "/" in name)
    parts = [f"{head(name, 60) + '/'!r} ({plural(count, 'file')})" for name, count in counts.most_common()]
    loose = [name for name in folder if "/" not in name]
    shown = [*parts, *(repr(head(name, 60)) for name in loose[:40])]
    return _fitted(shown, len(parts) + len(loose), room * 2 // 3)


def _types(folder: Folder, room: int) -> str:
    counts = Counter(splitext(name)[1].lower() for name in folder)
    parts = (
        f"{count:,} {repr(head(kind, 20)) if kind else 'with none'}" for kind, count in counts.most_common()
    )
    return _fitted(parts, len(counts), room)


def _fitted(parts: Iterable[str], total: int, room: int) -> str:
    shown = []
    for part in parts:
        shown.append(part)
        room -= len(part) + len(", ")
        if room <= 0:
            break
    return ", ".join(shown) + (f" and {total - len(shown):,} more" if total > len(shown) else "")
