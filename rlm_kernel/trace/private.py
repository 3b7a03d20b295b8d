"""Makes the folders that hold a user's data: only the user can read them, and git ignores them."""

from __future__ import annotations

from pathlib import Path

from ..inputs.files import locate


def make_folder(trace_dir: Path, name: str) -> Path:
    trace_dir = locate(trace_dir)
    trace_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Hide trace_dir from git only if it is empty: otherwise it may hold the user's own files.
    if not any(trace_dir.iterdir()):
        (trace_dir / ".gitignore").write_text("*\n!/labels/\n!/labels/*\n")
    folder = trace_dir / name
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    ignore = folder / ".gitignore"
    if not (ignore.exists() and ignore.stat().st_size):  # A full disk leaves it empty.
        ignore.write_text("*\n")
    return folder
