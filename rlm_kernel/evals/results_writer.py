"""Creates or reopens a results file and appends to it, and remembers which file is the latest."""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ..errors import ConfigError, TraceError
from ..support import masking
from ..support.text import head
from ..trace import store
from .results import Line, Results, Setup, load_results, whole_lines

_FOLDER = "evals"


def folder_in(trace_dir: Path) -> Path:
    """Where results go by default. It is made as a run's folder is: private, and hidden from git."""
    try:
        return store.make_folder(trace_dir, _FOLDER)
    except OSError as error:
        raise _unwritable(trace_dir, error) from None


def mark_latest(path: Path, trace_dir: Path | None) -> None:
    """Note the path of the latest results for `analyze`, as `output` may be anywhere. A failure is ignored."""
    if trace_dir:
        with suppress(OSError, ConfigError):
            folder = folder_in(trace_dir)
            (folder / "latest").write_bytes(os.fsencode(os.path.relpath(path, folder)))


def latest(trace_dir: Path | None) -> Path:
    if trace_dir:
        with suppress(OSError):
            folder = trace_dir.expanduser() / _FOLDER
            return Path(os.path.abspath(folder / os.fsdecode((folder / "latest").read_bytes())))
    advice = "Run `rlm-kernel eval`, or name a results file."
    raise TraceError(f"There are no results under {trace_dir}. {advice}")


def _encode(line: Line) -> bytes:
    fields = {"kind": type(line).__name__.lower(), **asdict(line)}
    return json.dumps(masking.mask_json(fields)).encode() + b"\n"


class Writer:
    """Appends to a results file from any thread, and keeps `results` in step with it."""

    def __init__(self, results: Results) -> None:
        self.results = results
        self._lock = threading.Lock()

    def append(self, line: Line) -> None:
        with self._lock:
            try:
                with self.results.path.open("ab") as file:
                    file.write(_encode(line))
                    file.flush()
                    os.fsync(file.fileno())  # A `Spend` line must be on disk before its call is paid for.
            except OSError as error:
                raise _unwritable(self.results.path, error) from None
            self.results._apply(line)


def _unwritable(path: Path, error: OSError) -> ConfigError:
    return ConfigError(f"Cannot write results to {path}: {error.strerror}.")


@contextmanager
def writing(path: Path, setup: Setup) -> Iterator[Writer]:
    """Create the file, or reopen it after its last whole line. A lock keeps other processes out."""
    lock = FileLock(path.with_name(f".{path.name}.lock"), blocking=False)
    try:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            lock.acquire()
            if not path.exists() or not path.read_bytes():
                path.write_bytes(_encode(setup))
            results = load_results(path)
            _check_same(results, setup)
            with path.open("r+b") as file:
                file.seek(len(whole_lines(file.read())) - 1)
                file.write(b"\n")
                file.truncate()
        except Timeout:
            raise ConfigError(
                f"Another evaluation is writing {path}. Wait, or give another output."
            ) from None
        except OSError as error:
            raise _unwritable(path, error) from None
        yield Writer(results)
    finally:
        lock.release()


def _check_same(results: Results, setup: Setup) -> None:
    def flat(each: Setup) -> dict[str, Any]:
        named = {"suite": each.suite, "model": each.model, "sub_model": each.sub_model}
        return dict(masking.mask_json(json.loads(json.dumps(named | each.options | each.settings))))

    then, now = flat(results.setup), flat(setup)
    for name in then | now:
        if then.get(name) != now.get(name):
            was, wanted = (head(repr(side[name]), 80) if name in side else "not set" for side in (then, now))
            raise ConfigError(
                f"In {results.path}, {name} is {was}, and now it is {wanted}. "
                "Their results cannot share a mean: give another output."
            )
