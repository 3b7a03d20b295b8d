"""A server of the OpenAI protocol, reached without litellm, which takes seconds to import."""

from __future__ import annotations

from dataclasses import replace
from urllib.parse import urlsplit

from . import http, openai_wire
from .model import ModelInfo, OnText, Reply, Request


class Endpoint:
    def __init__(
        self,
        info: ModelInfo,
        served_as: str,
        api_base: str,
        api_key: str | None,
        key_setting: str = "api_key",
    ) -> None:
        is_openrouter = urlsplit(api_base).hostname == "openrouter.ai"
        self.info = replace(info, server=http.server_key(api_base, api_key), reports_cost=is_openrouter)
        self.headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        self._served_as = served_as
        self._poster = http.Poster(info.name, openai_wire.url(api_base), self.headers, key_setting)

    async def complete(self, request: Request, on_text: OnText | None) -> Reply:
        builder = openai_wire.ReplyBuilder(self.info, request, on_text)
        body = openai_wire.body(self._served_as, request, stream=bool(on_text))
        body.pop("extra_headers", None)  # The poster sends them.
        body |= body.pop("extra_body", None) or {}
        return builder.reply(await self._poster.post(request, body, builder.add))
