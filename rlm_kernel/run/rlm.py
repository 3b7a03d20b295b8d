"""`rlm`: the object through which a user starts runs and finds them again."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

from ..errors import ConfigError
from ..records.batch import Batch
from ..repl import scope
from ..repl.scope import state
from ..support.awaiting import awaitable
from .children import run_child
from .run import Run, perform


class RLM:
    """Answer a question about data of any size, and give the answer itself.

    A model writes code that looks at `context`, has other model calls read it piece by piece, and adds up
    their answers. The code runs in your namespace, with your privileges, unless you pass `sandbox=True`.

    >>> rlm("How many ask for a refund?", tickets, returns=int)
    >>> rlm.last                       # the trace: iterations, calls, cost
    >>> rlm.last.ask("And by month?")

    context    Any object. A str is always data; a Path to a file or folder is read.
    returns    A type or JSON Schema that the answer must fit.
    tools      Your functions, which the model may call.
    namespace  The dict that the code runs in: by default the notebook's, and in a script a new one.
    settings   Such as model=, max_cost= or step=. `rlm.configure()` lists them all.

    Raises `RunError`, whose `.run` is the `Run`, when there is no answer.
    See also rlm.run, rlm.runs, rlm.load, rlm.compare and %%rlm.
    """

    def __call__(
        self,
        query: str,
        context: Any = None,
        *,
        returns: Any = None,
        tools: Any = None,
        namespace: dict[str, Any] | None = None,
        **settings: Any,
    ) -> Any:
        return self.run(
            query, context, returns=returns, tools=tools, namespace=namespace, **settings
        ).require_answer()

    async def aio(self, query: str, context: Any = None, **options: Any) -> Any:
        """As `rlm(...)`, and leaves the event loop free. If it is cancelled, the run stops and can be resumed."""
        return await awaitable(self)(query, context, **options)

    def run(
        self,
        query: str,
        context: Any = None,
        *,
        returns: Any = None,
        tools: Any = None,
        namespace: dict[str, Any] | None = None,
        **settings: Any,
    ) -> Run:
        """As `rlm(...)`, but give the `Run`, with or without an answer."""
        from .launch import prepare

        if inside := scope.find():
            if namespace is not None:
                raise ConfigError("A child has a namespace of its own. Pass what it needs as its context.")
            return cast(Run, run_child(inside, query, context, returns, tools, settings))
        return perform(prepare(query, context, settings, returns=returns, tools=tools, namespace=namespace))

    @property
    def last(self) -> Run | None:
        """The latest run, an interrupted one too."""
        return cast(Run | None, state.last)

    @property
    def last_batch(self) -> Batch | None:
        """The latest batch, an interrupted one too. Its `retry()` completes it."""
        return state.last_batch

    def runs(self) -> list[Run]:
        """The runs in `trace_dir`, oldest first. In a notebook the list shows as a browser, newest first."""
        from ..settings import resolve
        from ..views.runs import run_list
        from . import listed

        return run_list.Runs(listed.runs(resolve({}).trace_dir))

    def load(self, id_or_path: str | Path) -> Run:
        """A run from its id, its folder or its `.ipynb`. Loading runs no code."""
        from ..repl.state import history
        from ..settings import resolve
        from ..trace import store

        if (run := history.find(str(id_or_path))) and run.path is None:  # It was never stored.
            return cast(Run, run)
        return cast(Run, store.load(id_or_path, resolve({}).trace_dir))

    def configure(self, **settings: Any) -> dict[str, Any]:
        """Set defaults for later calls, and give the settings in force, with keys masked.

        >>> rlm.configure(model="anthropic/claude-sonnet-5-5", max_cost=1)
        """
        from ..settings import configure

        scope.refuse_in_model_code("rlm.configure")
        return configure(settings).shown()

    def compare(
        self, query: str, context: Any, *, expected: Any = None, **settings: Any
    ) -> Mapping[str, Run]:
        """Run one task three ways, side by side: "direct" (one prompt), "code" (no sub-calls) and "rlm".

        Gives each lane's `Run` by name, and shows as a table with scores against `expected`.
        """
        from ..evals.compare import compare

        scope.refuse_in_model_code("rlm.compare")
        return cast(Mapping[str, Run], compare(self, query, context, expected=expected, **settings))

    def __repr__(self) -> str:
        return "<rlm(query, context=None, *, returns=None, tools=None, namespace=None, **settings)>"


rlm = RLM()
