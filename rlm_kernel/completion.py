"""Tab completion of our builtins, which Jedi does not see because they are added at run time."""

from collections.abc import Collection
from typing import Any

from IPython.core.completer import CompletionContext, context_matcher


def complete_builtins(shell: Any, names: Collection[str]) -> None:
    def match(context: CompletionContext) -> Any:
        root, dot, _ = context.token.partition(".")
        ours = root in names if dot else root and any(name.startswith(root) for name in names)
        return shell.Completer.python_matcher(context) if ours else {"completions": []}

    shell.Completer.custom_matchers.append(context_matcher(identifier="rlm_kernel.builtins")(match))
