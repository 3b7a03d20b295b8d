"""Words the file around a proved module, and saves it without replacing anyone's work."""

from __future__ import annotations

import os
import textwrap
import time
from pathlib import Path
from typing import Any

from ...core.data.files import locate
from ...core.errors import ConfigError
from ...core.run import Run
from ...core.settings import OF_A_MODEL, OF_THE_SUB_MODEL, Settings
from ...core.support.masking import mask_json
from ...core.support.text import digest, encodable, plural
from .inputs import FORMS
from .module import Module

_STAMP = "# export() replaces this file only while it is unchanged: "
_CARRIED = ("model", "sub_model", *OF_A_MODEL, *OF_THE_SUB_MODEL, "sub_max_tokens")
_CARRIED += ("max_calls", "max_total_tokens", "max_cost", "concurrency")


def require_free(path: Path) -> None:
    if path.suffix != ".py":
        raise ConfigError(f"export() writes a Python module, so the name must end in .py, unlike {path}.")
    if not path.exists():
        return
    text = path.read_text("utf-8", "replace") if path.is_file() else "a folder"
    before, stamped, stamp = text.rpartition(_STAMP)
    if text and not (stamped and stamp.strip() == digest(before)):
        why = "was edited since it was exported" if stamped else "exists, and is not an exported module"
        raise ConfigError(f"{path} {why}, so it is left alone. Choose another name, or delete it.")


def save(path: Path, text: str) -> None:
    require_free(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}{_STAMP}{digest(text)}\n", "utf-8")
    except OSError as error:
        raise ConfigError(
            f"Cannot write {path}: {error.strerror}. The code is in this run's last cell."
        ) from None


def checked(tried: Run, settings: Settings) -> str:
    results = sum(batch.answered for batch in tried.batch_spans() if not batch.mends)
    served = (
        f"with its {plural(results, 'sub-call result')} served from the trace" if results else "with no call"
    )
    where = "the sandbox" if settings.sandbox else "a new namespace"
    return f"In {where}, {served}, it gave the run's answer on the run's context."


def text(
    path: Path,
    module: Module,
    run: Run,
    tried: Run,
    settings: Settings,
    form: dict[str, Any] | None,
    takes: str,
    writer: str,
) -> str:
    """`form` says how a file becomes a context, if one can. `takes` describes the run's."""
    questions = [each.query for each in run.chain()]
    asked = "\n\n".join([questions[-1], *(f"It follows up: {each}" for each in reversed(questions[:-1]))])
    day = time.strftime("%Y-%m-%d", time.localtime(run.started))
    calls = "It starts child runs, which call a root model." if module.kinds & {"rlm", "rlm_batch"} else ""
    calls = calls or ("It makes sub-calls, and no root calls." if module.kinds else "It calls no model.")
    paragraphs = [
        f"Written by {writer} from run {run.id} of {day}, whose context was {takes.rstrip('.')}. {calls}",
        f"{checked(tried, settings)} It was checked on that data only: other data may hold categories or "
        "formats that it does not know.",
    ]
    if settings.sandbox:
        paragraphs.append("This file does not run in the sandbox, so read it first.")
    if module.extras:
        paragraphs.append(f"answer() also takes your {', '.join(module.extras)}, by name.")
    command = form is not None and not module.extras
    if command:
        paragraphs.append(
            f"`python {path.name} PATH` prints the answer for {FORMS[(form or {}).get('reads', 'files')][1]}."
        )
    if module.kinds and (folder := _trace_dir(path, settings)):
        how = "The command has it on. " if settings.cache else "The command takes --cache. "
        paragraphs.append(
            f"With the cache, it pays only for new records and keeps your corrections. {how * command}"
            f"Before an import, call rlm.configure(cache=True, trace_dir=...) with the path of {folder}, "
            "which is relative to this file."
        )
    wrapped = (textwrap.fill(each, 88, break_long_words=False, break_on_hyphens=False) for each in paragraphs)
    main = _main(path, module, run, settings, form or {}) if command else _NO_COMMAND
    docstring = escaped("\n\n".join([asked, *wrapped]))
    return encodable(f'"""{docstring}\n"""\n\n{module.code}\n\n\nif __name__ == "__main__":\n{main}\n\n')


_NO_COMMAND = '    raise SystemExit("No file holds all that answer() takes. Import it, and call it.")'


def escaped(text: str) -> str:
    """A docstring's source. A line such as `# coding: x` at its top would be obeyed even there."""
    shown = "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text.replace("\\", "\\\\"))
    return shown.replace('"""', '\\"\\"\\"').replace("\n#", "\n\\x23")


def _main(path: Path, module: Module, run: Run, settings: Settings, form: dict[str, Any]) -> str:
    arguments = {name: _literal(value) for name, value in form.items()}
    if module.kinds:
        recorded = mask_json(run.start.settings)
        carried = {name: recorded[name] for name in _CARRIED if name in recorded}
        carried |= {"cache": True} if settings.cache else {}
        arguments |= {"checked_with": _literal(run.sub_model)}
        arguments |= {name: _literal(value) for name, value in carried.items()}
        if folder := _trace_dir(path, settings):
            arguments["trace_dir"] = _literal(folder)
    listed = "".join(f"        {name}={value},\n" for name, value in arguments.items())
    call = f"command_line(\n        answer,\n{listed}    )" if listed else "command_line(answer)"
    return f"    from rlm_kernel import command_line\n\n    {call}"


def _literal(value: Any) -> str:
    """As `repr`, with the quotes that formatters prefer."""
    shown = repr(value)
    return shown if '"' in shown or "\\" in shown else shown.replace("'", '"')


def _trace_dir(path: Path, settings: Settings) -> str | None:
    if not settings.trace_dir:
        return None
    return Path(os.path.relpath(locate(settings.trace_dir), path.parent)).as_posix()
