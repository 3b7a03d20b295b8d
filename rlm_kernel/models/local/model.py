"""Opens `local/...` as a `Model`, and adapts requests to what a small model can do."""

from __future__ import annotations

import asyncio
import json
import re
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from typing import Any

from ...errors import ConfigError, SetupError, require
from ...run.loop import prompt
from ...support import background
from ...support.per_process import PerProcess
from ...support.text import digest
from ..endpoint import Endpoint
from ..model import Fault, Lines, Model, ModelInfo, OnText, Reply, Request
from .server import SLOTS, Server

_WINDOW, _SMOL_WINDOW = 16_384, 8192
_COMPACT_BELOW = 2_000_000_000  # Parameters.
_COMPACT_REPLY, _COMPACT_TURN = 512, 160  # Tokens. A small model that writes more is going in circles.
_INTEGER = '"-"? ("0" | [1-9] [0-9]{0,19})'  # Bounded, as a small model may repeat a digit for ever.
_FRACTION = _INTEGER + ' ("." [0-9]{1,19})? ([eE] [-+]? [0-9]{1,3})?'
_SMOL = re.compile(r"HuggingFaceTB/SmolLM2-(1\.7B|360M|135M)-Instruct")
_CAVEATS = {
    "1.7B": "This 1.7B model gets many simple questions wrong: check its code.",
    "360M": "This 360M model only shows the loop: its answers are often wrong.",
    "135M": "This 135M model only shows the loop: its answers are often wrong.",
}


def describe() -> str:
    """One line on what `local` would use. It asks the hub, but downloads nothing."""
    try:
        _require_extra()
    except ConfigError as missing:
        return f"local is not installed. {missing}"
    from .default import choose

    name, state, because = choose()
    return f"local would use {name} ({state}){because}."


def _require_extra() -> None:
    """Check that the extra is installed. Call it before importing `default` or `weights`, which need it too."""
    if not find_spec("xllamacpp"):  # Importing it would load 100 MB that only the child needs.
        require("xllamacpp", "local")
    require("huggingface_hub", "local")


_server = cache(Server)  # Two names for one file share a server.


@PerProcess
def open_local(rest: str) -> Model:
    """The model `local/rest`. The first use fetches and starts it, and later ones share it."""
    _require_extra()
    from .default import choose
    from .weights import fetch

    name, notice = rest, ""
    if not rest:
        name, _, because = choose()
        notice = f"The local model is {name}{because}."
        if because:
            notice += " For real work set a provider's key, or model=local/PATH.gguf."
    weights = fetch(name)
    smol = _SMOL.match(weights.name)
    server = _server(weights.path, _SMOL_WINDOW if smol else _WINDOW)
    serving = background.Pending(asyncio.to_thread(server.ensure)).result()
    compact = serving.parameters < _COMPACT_BELOW
    file = weights.path.stat()
    info = ModelInfo(
        f"local/{weights.name}",
        window=serving.window,
        max_output=_COMPACT_REPLY if compact else None,
        price=(0, 0),
        caveat=_CAVEATS[smol[1]] if smol else "",
        notice=notice,
        compact=compact,
        takes_images=False,  # Its server is started with no projector.
        concurrency=1 if compact else SLOTS,  # See `_adapted` on its slots.
        pack_size=1 if compact else None,  # In packs it is wrong several times as often.
        address=f"{file.st_size} {file.st_mtime_ns}",  # Other weights may be saved under the same name.
        server=digest(server.key),  # Not its address, which changes when it is started again.
    )
    return _Local(info, server)


class _Local:
    def __init__(self, info: ModelInfo, server: Server) -> None:
        self.info, self._server = info, server

    async def complete(self, request: Request, on_text: OnText | None) -> Reply:
        try:
            serving = await asyncio.to_thread(self._server.ensure)
        except SetupError as error:
            raise Fault(error.kind, str(error)) from None
        endpoint = Endpoint(self.info, "local", f"{serving.address}/v1", self._server.key)
        return await endpoint.complete(self._adapted(request), on_text)

    def _adapted(self, request: Request) -> Request:
        options: dict[str, Any] = {"chat_template_kwargs": {"enable_thinking": False}}
        # llama.cpp drops a connection after a stream, unannounced.
        headers = {"Connection": "close", **(request.options.get("extra_headers") or {})}
        if self.info.compact:
            options["temperature"] = 0
            # Reading the worked turns takes far longer than any answer, so turns keep a slot to themselves.
            options["id_slot"] = 0 if request.root else 1
        if request.lines:
            options["grammar"] = _grammar(request.lines)
        if request.choices:  # As JSON, which the model indents, one word would take 15 tokens.
            options["grammar"] = f"root ::= {' | '.join(map(_literal, request.choices))}"
            request = replace(request, schema=None)
        if self.info.compact and request.root:
            options["grammar"] = prompt.template("compact.gbnf")
            request = replace(request, max_tokens=min(request.max_tokens, _COMPACT_TURN))
            *earlier, latest = (message for message in request.messages if message["role"] == "assistant")
            if latest in earlier:  # Greedy decoding would write the same failing block for ever.
                options |= {"temperature": 1, "seed": len(earlier)}
        return replace(request, options=options | request.options | {"extra_headers": headers})


def _literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _grammar(lines: Lines) -> str:
    """These lines and no others, in llama.cpp's GBNF."""
    values = list(map(_literal, lines.labels))
    if lines.integers:
        values.append(_INTEGER)
    if lines.fractions:
        values.append(_FRACTION)
    whole = ' "\\n" '.join(f'"{id} " value' for id in lines.ids)
    return f'root ::= {whole} "\\n"?\nvalue ::= {" | ".join(values)}'
