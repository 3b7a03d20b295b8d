"""The `%%rlm` and `%rlm` magics, and tab completion for them and for our builtins."""

from __future__ import annotations

import keyword
import os
import sys
import typing
import warnings
from collections.abc import Collection
from pathlib import Path
from typing import Any

from IPython.core.error import TryNext, UsageError
from IPython.core.magic import Magics, line_cell_magic, magics_class, no_var_expand

from .answers.quotes.quote import Quote
from .errors import ConfigError, RLMError, suggestion
from .inputs.context import Inputs
from .repl import scope
from .repl.state import history
from .repl.state.made import hand_over
from .run.rlm import rlm
from .run.run import Run, perform
from .settings import FLAGS, HELP
from .views.brief_errors import without_traceback

_COMMANDS = ("config", "runs", "save", "undo")
_OPTIONS = ("-o", "--returns", "--tools", "--continue", *(f"--{name.replace('_', '-')}" for name in HELP))
_SWITCHES = {*FLAGS, "continue", "data"}  # The options that need no value.


@magics_class
class RLMMagics(Magics):
    shell: Any

    def __init__(self, shell: Any) -> None:
        super().__init__(shell)
        shell.set_hook("complete_command", _complete, re_key=r"%{1,2}rlm\b")

    @no_var_expand
    @line_cell_magic
    def rlm(self, line: str, cell: str | None = None) -> Any:
        """Ask a question about data. The cell's body is the question, taken literally.

        %%rlm [VARIABLE or PATH ...] [-o NAME] [--returns EXPR] [--continue] [--SETTING VALUE ...]

          VARIABLE or PATH  The context. Several become a dict by name.
          -o NAME           Put the answer in this variable.
          --returns EXPR    The answer's type, such as int or list[str].
          --tools EXPR      Functions that the model may call, such as [lookup, search].
          --continue        Follow up on the last run, with its history and variables.
          --SETTING VALUE   Any setting, such as --model local, --max-cost 1 or --step.

        %rlm config [NAME=VALUE ...]  Set defaults, and show the settings in force.
        %rlm runs                     Browse the runs in trace_dir.
        %rlm save PATH [--no-data]    Save the last run as a notebook.
        %rlm undo                     Put back what the newest run changed of yours. Repeat it to go further back.
        """
        try:
            words, options = _parse(line)
            return self._command(words, options) if cell is None else self._ask(words, options, cell.strip())
        except RLMError as error:
            raise without_traceback(error) from None

    def _ask(self, words: list[str], options: dict[str, Any], query: str) -> Any:
        from .run.launch import prepare
        from .run.rerun import plan

        name, follows = options.pop("o", None), options.pop("continue", False)
        if name is not None and (not name.isidentifier() or keyword.iskeyword(name)):
            raise ConfigError(f"-o takes the name of a variable, not {name!r}.")
        for option in options.keys() & {"returns", "tools"}:
            options[option] = self._evaluate(option, options[option])
        for option in options.keys() & {"model", "sub_model"}:
            if hasattr(model := self.shell.user_ns.get(options[option]), "complete"):
                options[option] = model
        if words:
            options["context"] = self._context(words)
        if name is None or scope.find():  # In a run's block it is a child, which answers at once or never.
            answer = (_last().ask if follows else rlm.run)(query, **options).require_answer()
            return answer if name is None else hand_over(self.shell.user_ns, name, answer)
        if follows:
            launch = plan.ask(_last(), query, options)
        else:
            given = {key: options.pop(key, None) for key in ("context", "returns", "tools")}
            launch = prepare(query, keywords=options, **given)
        launch.plan.output = name
        perform(launch).require_answer()
        return None

    def _evaluate(self, option: str, expression: str) -> Any:
        try:
            return eval(expression, vars(typing) | {"Quote": Quote} | self.shell.user_ns)
        except Exception as error:
            raise ConfigError(f"Cannot evaluate --{option} {expression}: {error}.") from None

    def _context(self, words: list[str]) -> Any:
        namespace, inputs = self.shell.user_ns, Inputs()
        for word in words:
            if word not in namespace and not os.path.exists(os.path.expanduser(word)):
                hint = suggestion(word, map(str, namespace))
                raise ConfigError(f"{word!r} is neither a variable nor a path.{hint}")
            inputs[word] = namespace[word] if word in namespace else Path(word)
        return inputs.as_context()

    def _command(self, words: list[str], options: dict[str, Any]) -> Any:
        match words:
            case ["config", *pairs] if all("=" in pair for pair in pairs):
                named = (pair.split("=", 1) for pair in pairs)
                return rlm.configure(**options, **{name.replace("-", "_"): value for name, value in named})
            case ["runs"]:
                return rlm.runs()
            case ["save", path] if options.keys() <= {"data"}:
                with warnings.catch_warnings(record=True, action="always", category=UserWarning) as said:
                    print(f"Saved {_last().save(path, **options)}")
                for each in said:  # As warnings they would name a line of this file.
                    print(each.message, file=sys.stderr)
            case ["undo"]:
                changes = history.latest_to_undo()
                names = history.undo(changes) if changes else _last().undo()
                print(f"Put back: {', '.join(names) or 'nothing'}.")
            case _:
                raise UsageError(
                    "%rlm takes config, runs, save PATH or undo. Ask a question with %%rlm; see %%rlm?"
                )
        return None


def _last() -> Run:
    if rlm.last is None:
        raise ConfigError("There is no run yet in this kernel. rlm.load(id) gives an earlier one.")
    return rlm.last


def _split(text: str) -> list[str]:
    """Split at spaces outside quotes and brackets, so that `Literal["a", "b"]` is one word as it stands."""
    words, depth, quote = [""], 0, ""
    for char in text:
        if quote:
            quote = "" if char == quote else quote
        elif char in "'\"" and (depth or words[-1][-1:] in ("", "=")):
            quote = char
        else:
            depth += (char in "([{") - (char in ")]}")
        if char.isspace() and not quote and depth <= 0:
            words.append("")
        else:
            words[-1] += char
    if quote or depth > 0:
        raise ConfigError(f"A quote or bracket is not closed in: {text}")
    return [word for word in words if word]


def _unquoted(word: str) -> str:
    return word[1:-1] if len(word) > 1 and word[0] == word[-1] and word[0] in "'\"" else word


def _parse(text: str) -> tuple[list[str], dict[str, Any]]:
    """The positional words of a magic's line, and its options by name."""
    positional, words = [], _split(text)
    options: dict[str, Any] = {}
    while words:
        flag, equals, value = (word := words.pop(0)).partition("=")
        name = flag.lstrip("-").replace("-", "_")
        if not word.startswith("-"):
            is_pair = equals and word == _unquoted(word)
            positional.append(f"{flag}={_unquoted(value)}" if is_pair else _unquoted(word))
        elif (switch := name.removeprefix("no_")) in _SWITCHES and not equals:
            spelled = bool(words) and words[0].lower() in ("true", "false")
            options[switch] = words.pop(0).lower() == "true" if spelled else name == switch
        elif name not in (*HELP, "o", "returns", "tools"):
            raise ConfigError(f"There is no option {flag}.{suggestion(flag, _OPTIONS)}")
        elif not equals and not words:
            raise ConfigError(f"{flag} needs a value.")
        else:
            options[name] = _unquoted(value if equals else words.pop(0))
    return positional, options


def _complete(_: Any, event: Any) -> list[str]:
    if event.symbol.startswith("-"):
        return list(_OPTIONS)
    if not event.line.startswith("%%") and len(event.line.split()) <= 1 + bool(event.symbol):
        return list(_COMMANDS)
    raise TryNext


def complete_builtins(shell: Any, names: Collection[str]) -> None:
    """Complete our builtins, which Jedi does not see because they are added at run time."""

    def match_builtins(text: str) -> list[str]:
        root, dot, _ = text.partition(".")
        if dot:
            return list(shell.Completer.attr_matches(text)) if root in names else []
        return [name for name in names if root and name.startswith(root)]

    shell.Completer.custom_matchers.append(match_builtins)
