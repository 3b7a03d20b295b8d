"""A question with all that a model is told about it, as JSON that can cross between kernels."""

from __future__ import annotations

import inspect
import keyword
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ...answers import schemas
from ...answers.failure import refuse_failures, refuse_failures_as_text
from ...answers.returns import ReturnType
from ...errors import ConfigError
from ...inputs import description
from ...support.text import digest, head, without_addresses
from ...trace import events as ev
from ..flow import ENDS_A_RUN, KINDS

RESERVED = {"context", "partition", *ENDS_A_RUN, *KINDS}

Tools = dict[str, Callable[..., Any]]


@dataclass
class Bindings:
    """The objects that a run's code works with. A `Question` describes them to the model."""

    context: Any = None
    tools: Tools = field(default_factory=dict)
    return_type: ReturnType | None = None
    input: str | None = None  # The file for $RLM_INPUT.


@dataclass(frozen=True)
class Question:
    query: str
    context: ev.Context
    returns: str | None = None
    schema: dict[str, Any] | None = None
    tools: dict[str, str] = field(default_factory=dict)  # The signature and docstring of each.
    notices: list[str] = field(default_factory=list)  # For the user, on what its context leaves out.

    @classmethod
    def of(cls, query: object, stored: ev.Context, bindings: Bindings) -> Question:
        wanted, context = bindings.return_type, bindings.context
        if wanted and wanted.has_quotes and context is None:
            raise ConfigError(
                "A Quote must occur in the context, and this run has none. Pass the text as context."
            )
        # Code meets a `Failure` in the context as itself, but nothing would stop it from counting one's text.
        parts = context.values() if isinstance(context, dict) else context
        refuse_failures_as_text(parts if isinstance(context, dict | list | tuple) else [context])
        tools = {name: describe_tool(name, tool) for name, tool in bindings.tools.items()}
        returns, schema = (wanted.description, wanted.marked) if wanted else (None, None)
        notices = [*description.notices(context), *stored.get("remarks", ())]
        return cls(check_query(query), stored, returns, schema, tools, notices)

    @property
    def key(self) -> str:
        schema = schemas.unmarked(self.schema)
        return digest("child", self.query, self.context.get("fingerprint"), schema, sorted(self.tools))


def check_query(query: object) -> str:
    refuse_failures(query)
    if not isinstance(query, str):
        raise ConfigError(
            f"The query must be a str, not a {type(query).__name__}. The data goes second, as context."
        )
    if not query.strip():
        raise ConfigError("The query is empty.")
    return query


def name_tools(tools: Any) -> Tools:
    """The user's functions by name, from one function, a list or a mapping."""
    tools = [tools] if callable(tools) else tools or []
    pairs = tools.items() if isinstance(tools, Mapping) else [(getattr(t, "__name__", ""), t) for t in tools]
    named: Tools = {}
    for name, tool in pairs:
        if not callable(tool):
            raise ConfigError(f"A tool must be a function, not {head(repr(tool), 60)}.")
        if not str(name).isidentifier() or keyword.iskeyword(name) or name in RESERVED or name in named:
            raise ConfigError(
                f"The tool name {name!r} is taken or is no name. Give it one: tools={{'name': function}}."
            )
        named[name] = tool
    return named


def describe_tool(name: str, tool: Callable[..., Any]) -> str:
    try:
        signature = without_addresses(str(inspect.signature(tool)))
    except ValueError:
        signature = "(...)"
    start = "await " if inspect.iscoroutinefunction(tool) else ""
    return f"`{start}{name}{signature}`: {head(inspect.getdoc(tool) or '', 2000)}".rstrip(": ")
