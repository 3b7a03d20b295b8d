"""Asks git which files of a folder it tracks or would track."""

from __future__ import annotations

import os
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from ...errors import ConfigError
from ...support.text import head
from .walk import OURS

_SECONDS = 60
# A repository may come from anyone. Its config could name a program as the monitor or as a hook, or, in a
# partial clone, as the way to fetch a missing object.
_GIT = ["git", "--no-pager", "-c", "core.fsmonitor=", "-c", f"core.hooksPath={os.devnull}"]
_ENVIRONMENT = {"GIT_ALLOW_PROTOCOL": "", "GIT_NO_LAZY_FETCH": "1", "GIT_OPTIONAL_LOCKS": "0"}
_ENVIRONMENT |= {"GIT_DISCOVERY_ACROSS_FILESYSTEM": "1", "LC_ALL": "C"}


@dataclass
class Listing:
    names: dict[str, bool] = field(default_factory=dict)  # Whether each has been added to git.
    left_out: dict[str, str] = field(default_factory=dict)  # Why, for each folder that git could not list.
    warnings: list[str] = field(default_factory=list)


def top_of(folder: Path) -> Path | None:
    """The repository that a folder is part of. Found without git, so that a missing git can be reported."""
    real = folder.resolve()
    return next((each for each in (real, *real.parents) if os.path.lexists(each / ".git")), None)


def listing(folder: Path) -> Listing:
    """The files of a folder in a repository, with those of submodules and nested repositories."""
    top = os.fsdecode(_run(folder, "rev-parse", "--show-toplevel").stdout.removesuffix(b"\n"))
    if Path(top) != top_of(folder):
        raise ConfigError(f"git takes {top!r} for the repository, and not the folder with the nearest .git")
    done = _run(folder, "ls-files", "-z", "-t", "--stage", "--cached", "--others", "--exclude-standard")
    found = Listing(warnings=done.stderr.decode(errors="replace").splitlines())
    nested = set()
    for entry in map(os.fsdecode, done.stdout.split(b"\0")[:-1]):
        is_added = not entry.startswith("? ")  # Otherwise it is "H mode hash stage\tname".
        name = entry.partition("\t")[2] if is_added else entry[2:]
        if name.endswith("/") or (is_added and entry[2:].startswith("160000")):
            nested.add(name.removesuffix("/"))
        elif not any(part in OURS for part in name.split("/")):
            found.names[name] = is_added
    for name in sorted(nested):
        _add_nested(found, folder, name)
    return found


def _add_nested(found: Listing, folder: Path, name: str) -> None:
    path = folder / name
    if name == "." or os.path.islink(path) or not os.path.lexists(path / ".git"):
        found.left_out[name] = "a submodule that is not checked out"
        return
    try:
        inner = listing(path)
    except ConfigError as error:
        found.left_out[name] = f"a repository of its own, where {error}"
        return
    found.names |= {f"{name}/{each}": is_added for each, is_added in inner.names.items()}
    found.left_out |= {f"{name}/{each}": why for each, why in inner.left_out.items()}
    found.warnings += inner.warnings


def _run(folder: Path, *words: str) -> subprocess.CompletedProcess[bytes]:
    # Inside a hook, GIT_DIR and its like would point git at another repository.
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("GIT_") or name.startswith("GIT_CONFIG_")
    }
    try:
        done = subprocess.run(
            [*_GIT, "-C", str(folder), *words],
            env=inherited | _ENVIRONMENT,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_SECONDS,
            check=False,
        )
    except OSError as error:
        raise ConfigError(f"git cannot be run ({error.strerror}); install it") from None
    except subprocess.TimeoutExpired:
        raise ConfigError(f"git gave no answer in {_SECONDS} s") from None
    if done.returncode:
        raise ConfigError(f"git said: {head(' '.join(done.stderr.decode(errors='replace').split()), 400)}")
    return done
