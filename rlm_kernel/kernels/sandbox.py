"""The bubblewrap command that isolates a kernel: what it may see, and what it may use."""

from __future__ import annotations

import os
import shutil
import site
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

from ..errors import ConfigError
from ..inputs.files import locate
from ..inputs.folder import git
from ..inputs.folder.walk import is_hidden
from ..repl.frames import OURS
from ..support.credentials import is_credentials_file

_SCRATCH_BYTES = 512 * 2**20
_SYSTEM = ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store"]
_SYSTEM += ["/etc/ld.so.cache", "/etc/alternatives", "/etc/fonts", "/etc/localtime"]
_ISOLATE = ["--unshare-all", "--unshare-user", "--die-with-parent", "--new-session", "--cap-drop", "ALL"]
_ISOLATE += ["--clearenv"]
# The limit on a file's size is for the host's log, which is the sandbox's stderr.
_START_WITH_LIMITS = f"""import os, resource as r, sys
for limit, most in (r.RLIMIT_AS, int(sys.argv[1]) << 20), (r.RLIMIT_FSIZE, {_SCRATCH_BYTES}), (r.RLIMIT_CORE, 0):
    r.setrlimit(limit, (most, most))
os.execv(sys.executable, [sys.executable, *sys.argv[2:]])"""


def unavailable() -> str | None:
    """Why the sandbox cannot be used here, or None if it can."""
    if sys.platform != "linux":
        return "it needs Linux. Elsewhere, run rlm-kernel in a container: see the Dockerfile."
    if (program := shutil.which("bwrap")) is None:
        return "bubblewrap is not installed (apt install bubblewrap, or conda install -c conda-forge bubblewrap)."
    return _probe(program)


@cache
def _probe(program: str) -> str | None:
    mounts = ["--size", "4096", "--tmpfs", "/tmp", *_read_only(_SYSTEM), "--proc", "/proc"]
    trial = [program, *_ISOLATE, *mounts, "true"]
    done = subprocess.run(trial, capture_output=True, text=True, check=False)
    if done.returncode:
        return f"bubblewrap 0.7 or later must be allowed to make user namespaces, and it said: {done.stderr.strip()}"
    return None


def _read_only(paths: list[str]) -> list[str]:
    return [word for path in dict.fromkeys(paths) for word in ("--ro-bind-try", path, path)]


def _python() -> list[str]:
    """This interpreter and its packages, but not a project folder that they may lie in."""
    prefixes = {sys.prefix, sys.base_prefix, str(Path(sys.executable).resolve().parents[1])}
    link = Path(sys.executable)
    while link.is_symlink():  # A virtual environment may reach its interpreter through further links.
        link = link.parent / link.readlink()
        prefixes.add(os.path.normpath(link.parents[1]))
    parts = [
        str(Path(prefix, part))
        for prefix in sorted(prefixes)
        for part in ("bin", "lib", "lib64", "pyvenv.cfg")
    ]
    return [*parts, *_packages(), OURS]


def _packages() -> list[str]:
    users = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    return [*users, *site.getsitepackages()]


class Sandbox:
    """One tree's sandbox, which can read `files` and `piped`, and has `memory` MB for each process."""

    def __init__(self, files: Iterable[Path], piped: str | None, memory: int) -> None:
        if reason := unavailable():
            raise ConfigError(f"sandbox=True is refused, and nothing ran: {reason}")
        self._memory = memory
        self._mounts = _read_only([piped] if piped else [])
        # What was passed by itself comes after the folder around it, which may cover it.
        roots = sorted(dict.fromkeys(map(locate, files)), key=lambda root: len(root.parts))
        for top in dict.fromkeys(git.top_of(root) for root in roots if root.is_dir()):
            # With no .git above it, a folder that code opens there would pass for one outside a repository.
            if top and top not in roots:
                self._mounts += ["--dir", str(top / ".git")]
        for root in roots:
            self._mounts += [*_read_only([str(root)]), *_cover_hidden(root)]

    def command(self, sockets: Path) -> list[str]:
        """The words that stand in for `python`."""
        environment = {
            "HOME": "/tmp",
            "PATH": f"{Path(sys.executable).parent}:/usr/local/bin:/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "PYTHONPATH": os.pathsep.join([*_packages(), str(Path(OURS).parent)]),
            "MALLOC_ARENA_MAX": "2",  # These three reserve address space by the core or by the gigabyte.
            "OPENBLAS_NUM_THREADS": "1",
            "ARROW_DEFAULT_MEMORY_POOL": "system",
        }
        return [
            shutil.which("bwrap") or "bwrap",
            *_ISOLATE,
            *(word for name, value in environment.items() for word in ("--setenv", name, value)),
            *("--hostname", "sandbox", "--proc", "/proc", "--remount-ro", "/proc", "--dev", "/dev"),
            *("--size", str(2**24), "--tmpfs", "/dev/shm", "--remount-ro", "/dev"),
            *("--size", str(_SCRATCH_BYTES), "--tmpfs", "/tmp", "--chdir", "/tmp"),
            *_read_only(_SYSTEM),
            *self._mounts,
            *_read_only(_python()),
            *("--bind", str(sockets), str(sockets), "--remount-ro", "/"),
            *(sys.executable, "-I", "-c", _START_WITH_LIMITS, str(self._memory)),
        ]


def _cover_hidden(root: Path) -> Iterator[str]:
    """The arguments that mask a folder's hidden files, where keys and traces tend to be, unless git tracks them.

    Files of credentials are always masked. A link that leads out finds nothing there.
    """
    added = _tracked_by_git(root)
    for folder, folders, names in os.walk(root):
        below = Path(folder).relative_to(root)
        in_hidden, covered = any(map(is_hidden, below.parts)), set()
        for name in folders + names:
            path = Path(folder, name)
            if os.path.islink(path) or (name == "__pycache__" and not in_hidden):
                covered.add(name)
                continue
            is_shown = not (in_hidden or is_hidden(name)) or (below / name).as_posix() in added
            if os.path.isdir(path):
                if not is_shown or not os.access(path, os.R_OK | os.X_OK):  # It could hold anything.
                    covered.add(name)
                    yield from ("--size", "4096", "--tmpfs", str(path))
            # A socket or a pipe would be a way out.
            elif not is_shown or not os.path.isfile(path) or is_credentials_file(path):
                yield from ("--ro-bind", "/dev/null", str(path))
        folders[:] = [name for name in folders if name not in covered]


def _tracked_by_git(root: Path) -> set[str]:
    """The files that were added to git, and the folders that lead to them."""
    names = []
    if root.is_dir() and git.top_of(root):
        with suppress(ConfigError):  # Then all stay masked, and the folder's own notice says why.
            names = [name for name, is_added in git.listing(root).names.items() if is_added]
    folders = {name.rpartition("/")[0] for name in names}
    return {*names, *folders, *(str(above) for name in folders for above in PurePosixPath(name).parents)}
