"""Words the file around a proved module, and saves it without replacing anyone's work."""

from __future__ import annotations

import os
import textwrap
import time
from pathlib import Path
from typing import Any

from ...errors import ConfigError
from ...inputs.files import locate
from ...models.select import DEFAULTS
from ...settings import LIMITS, Settings
from ...support.masking import mask_json
from ...support.text import digest, encodable, plural
from ...trace.run_span import RunSpan
from .function import OF_THE_MODELS
from .inputs import FORMS
from .module import Module, with_import

_STAMP = "# export() replaces this file only while it is unchanged: "
_MODULE_SETTINGS = (*OF_THE_MODELS, "sub_max_tokens", *LIMITS, "concurrency", "repeat", "trace_data")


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


def checked(tried: RunSpan, settings: Settings) -> str:
    results = sum(batch.answered for batch in tried.batch_spans() if not batch.mends)
    served = (
        f"with its {plural(results, 'sub-call result')} served from the trace" if results else "with no call"
    )
    where = "the sandbox" if settings.sandbox else "a new namespace"
    return f"In {where}, {served}, it gave the run's answer on the run's context."


def text(
    path: Path,
    module: Module,
    run: RunSpan,
    tried: RunSpan,
    settings: Settings,
    form: dict[str, Any] | None,
    takes: str,
    writer: str,
) -> str:
    """The file's text. `form` says how a file becomes a context, if one can. `takes` describes the run's context."""
    questions = [each.query for each in run.chain()]
    asked = "\n\n".join([questions[-1], *(f"It follows up: {each}" for each in reversed(questions[:-1]))])
    day = time.strftime("%Y-%m-%d", time.localtime(run.started))
    has_children = any(batch.kind in ("rlm", "rlm_batch") for batch in tried.batch_spans())
    calls = "It starts child runs, which call a root model." if has_children else ""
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
    paragraphs.append(_about_a_call(settings))
    wrapped = (textwrap.fill(each, 88, break_long_words=False, break_on_hyphens=False) for each in paragraphs)
    call = _call("answer = rlm_kernel.exported", _module_settings(path, run, settings))
    code, main = f"{with_import(module.code, 'import rlm_kernel')}\n\n\n{call}", _NO_COMMAND
    if command:
        main = textwrap.indent(
            f"from rlm_kernel import command_line\n\n{_call('command_line', form or {})}", "    "
        )
    docstring = escaped("\n\n".join([asked, *wrapped]))
    return encodable(f'"""{docstring}\n"""\n\n{code}\n\n\nif __name__ == "__main__":\n{main}\n\n')


def _about_a_call(settings: Settings) -> str:
    text = "Each call of answer() has one budget, and the settings that follow the function."
    if not settings.cache:
        text += " With cache=False it pays for every record, each time."
    elif settings.trace_dir:
        text += " It pays only for records that have no answer in trace_dir."
    if settings.labels_folder:
        text += " Your corrections hold, also those that you make later."
    return text


_NO_COMMAND = '    raise SystemExit("No file holds all that answer() takes. Import it, and call it.")'


def escaped(text: str) -> str:
    """A docstring's source. A line such as `# coding: x` at its top would be obeyed even there."""
    shown = "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text.replace("\\", "\\\\"))
    return shown.replace('"""', '\\"\\"\\"').replace("\n#", "\n\\x23")


def _module_settings(path: Path, run: RunSpan, settings: Settings) -> dict[str, Any]:
    recorded = mask_json(run.start.settings)
    # It may have been chosen by its key, and so not be among the settings.
    if run.model in DEFAULTS.values():
        recorded["model"] = run.model
    carried: dict[str, Any] = {"checked_with": run.sub_model}
    carried |= {name: recorded[name] for name in _MODULE_SETTINGS if name in recorded}
    if "cache" in settings.given:
        carried["cache"] = settings.cache
    carried["trace_dir"] = _seen_from(path, settings.trace_dir)
    if "labels_dir" in settings.given:  # Otherwise it follows from `trace_dir`.
        carried["labels_dir"] = _seen_from(path, settings.labels_dir)
    return carried


def _seen_from(module: Path, folder: Path | None) -> str | None:
    return Path(os.path.relpath(locate(folder), module.parent)).as_posix() if folder else None


def _call(function: str, arguments: dict[str, Any]) -> str:
    listed = "".join(f"    {name}={_literal(value)},\n" for name, value in arguments.items())
    return f"{function}(\n    answer,\n{listed})" if listed else f"{function}(answer)"


def _literal(value: Any) -> str:
    """As `repr`, with the quotes that formatters prefer."""
    shown = repr(value)
    return shown if '"' in shown or "\\" in shown else shown.replace("'", '"')
