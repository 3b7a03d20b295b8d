"""A server of the OpenAI protocol, reached without litellm, which takes seconds to import."""

from __future__ import annotations

from dataclasses import replace
from urllib.parse import urlsplit

from . import http, openai_wire
from .model import ModelInfo, OnText, Reply, Request


class Endpoint:
    def __init__(self, info: ModelInfo, served_as: str, api_base: str, api_key: str | None) -> None:
        is_openrouter = urlsplit(api_base).hostname == "openrouter.ai"
        self.info = replace(info, server=http.server_key(api_base, api_key), reports_cost=is_openrouter)
        self._served_as = served_as
        headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        self._poster = http.Poster(info.name, openai_wire.url(api_base), headers)

    async def complete(self, request: Request, on_text: OnText | None) -> Reply:
        body = openai_wire.options(self._served_as, request, stream=bool(on_text))
        body |= {"model": self._served_as, "messages": openai_wire.messages(request)}
        body.pop("extra_headers", None)  # The poster sends them.
        body |= body.pop("extra_body", None) or {}
        return await self._poster.post(body, openai_wire.ReplyBuilder(self.info, request, on_text))
