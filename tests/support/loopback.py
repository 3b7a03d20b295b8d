"""A real HTTP server on loopback that gives scripted replies, plainly or with a real provider's habits."""

import asyncio
import inspect
import json
import socket
import threading
import time
from collections import deque
from contextlib import closing
from dataclasses import replace

from aiohttp import web
from exchange import Say, Seen, Status
from providers import PROFILES
from rate_limits import Limiter


def repl(*blocks):
    """A reply made of `repl` blocks."""
    return "\n".join(f"```repl\n{block}\n```" for block in blocks)


def once(condition, answer):
    """An answer that is held back until `condition` holds, or for a minute if it never does."""

    async def held(_):
        deadline = time.monotonic() + 60
        while not condition() and time.monotonic() < deadline:
            await asyncio.sleep(0.01)
        return answer

    return held


RESET = object()
HANG = Say("never", delay=3600)


class Server:
    """`script(...)` sets the turns of runs. `sub` answers other calls: a function of a `Seen`, maybe async.

    An answer is a str, `Say`, `Status`, `RESET` or `HANG`, or a function of a `Seen` that gives one.
    `profile` names one of `providers.PROFILES`, and `habits` are its settings. A request that the profile, a
    limit or an outage refuses is listed in `requests`, but uses up no scripted answer.
    """

    def __init__(self, profile="plain", **habits):
        self.profile = PROFILES[profile](**habits)
        self._limiter, self._hints, self._down_until = None, True, 0
        self.requests = []
        self.in_flight = self.most_in_flight = 0
        self.sub = lambda seen: f"echo {seen.prompt}"
        self.turn = lambda seen: (
            self._turns.popleft() if self._turns else Status(400, "the script is used up")
        )
        self._turns = deque()
        listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self.url = f"{self.address}/v1"
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._serve, daemon=True).start()
        self._call(self._start(listener))

    def script(self, *turns):
        self._turns = deque(turns)

    def plays(self, scripts):
        """Answer turns by question and iteration, for several runs at once. A key is a question's start."""

        def turn(seen):
            return next(turns for start, turns in scripts.items() if seen.question.startswith(start))[
                seen.iteration - 1
            ]

        self.turn = turn

    def limit(self, requests=None, tokens=None, window=60, kind="fixed", hints=True, counts_refused=False):
        """From now on, allow so many requests and tokens in `window` seconds. With neither, lift the limit.

        `kind` is "fixed", "sliding" or "bucket". Without `hints`, no header or body tells the limit or the wait.
        With `counts_refused`, a refused request uses up one of `requests` too, as on OpenAI.
        """
        self._hints = hints
        self._limiter = Limiter(time.monotonic(), requests, tokens, window, kind, counts_refused)

    def outage(self, seconds):
        """Answer 503 for so long from now. 0 ends an outage."""
        self._down_until = time.monotonic() + seconds

    @property
    def errors(self):
        """The profile's catalogue in `provider_errors`."""
        return self.profile.errors

    @property
    def settings(self):
        return self.profile.settings(self.address)

    @property
    def environment(self):
        return {
            f"RLM_{name.upper()}": ",".join(map(str, value)) if name == "price" else value
            for name, value in self.settings.items()
        }

    @property
    def turns(self):
        return [seen for seen in self.requests if seen.is_turn]

    @property
    def subs(self):
        return [seen for seen in self.requests if not seen.is_turn]

    def close(self):
        self._call(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _serve(self):
        with closing(self._loop):
            self._loop.run_forever()

    def _call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _start(self, listener):
        app = web.Application(client_max_size=2**28)
        app.router.add_post("/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.05, access_log=None)
        await self._runner.setup()
        await web.SockSite(self._runner, listener, backlog=1024).start()

    async def _handle(self, request):
        if request.path.endswith("/api/show") and hasattr(self.profile, "show"):
            return web.json_response(self.profile.show())
        headers = {name.lower(): value for name, value in request.headers.items()}
        seen = Seen(await request.json(), headers, request.path, time.monotonic(), dict(request.query))
        self.requests.append(seen)
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            refusal, hints = self._admit(seen)
            answer = refusal or (self.turn if seen.is_turn else self.sub)
            while callable(answer):
                answer = answer(seen)
                answer = await answer if inspect.isawaitable(answer) else answer
            if answer is RESET:
                request.transport.abort()
                return web.Response()
            if isinstance(answer, Status):
                return self._fail(seen, answer, hints)
            return await self._say(request, seen, Say(answer) if isinstance(answer, str) else answer, hints)
        finally:
            self.in_flight -= 1

    def _admit(self, seen):
        """The error that the request gets instead of a scripted answer, if any, and the rate-limit headers."""
        profile = self.profile
        if seen.time < self._down_until:
            return profile.unavailable, {}
        if (objection := next(profile.objections(seen), None)) or not self._limiter:
            return objection, {}
        seen.charged = profile.charge(seen)
        readings, hints = self._limiter.admit(seen.charged, seen.time), {}
        for reading in readings if self._hints else ():
            hints |= profile.limit_headers(reading)
        if not any(reading.wait for reading in readings):
            return None, hints
        longest = max(readings, key=lambda reading: (reading.asked > reading.limit, reading.wait))
        return (profile.limited if self._hints else profile.limited_without_hints)(longest), hints

    def _body(self, status):
        return self.profile.error(status.code, status.message).body if status.body is None else status.body

    def _fail(self, seen, status, hints):
        seen.status, body, headers = status.code, self._body(status), hints | status.headers
        if status.code == 200 and seen.is_turn:
            text = f"data: {json.dumps(body)}\n\n"
            return web.Response(text=text, content_type="text/event-stream", headers=headers)
        return web.json_response(body, status=status.code, headers=headers)

    async def _say(self, request, seen, say, hints):
        await asyncio.sleep(say.delay)
        wire, reply = self.profile.wire(seen), self.profile.reply(seen, say)
        if say.error:
            if not (seen.is_turn or wire.fails_inside_whole):
                return self._fail(seen, say.error, hints)
            reply = replace(reply, error=self._body(say.error))
        seen.status = 200
        if not seen.is_turn:
            return web.json_response(wire.whole(reply), headers=hints)
        response = web.StreamResponse(headers={"Content-Type": wire.content_type, **hints})
        await response.prepare(request)
        for piece in wire.stream(reply):
            await response.write(piece.encode())
            await asyncio.sleep(say.pace)
        return response
