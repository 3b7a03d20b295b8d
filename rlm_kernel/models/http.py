"""Posts JSON to a model's server on the process's one HTTP session, and turns what goes wrong into a `Fault`."""

from __future__ import annotations

import asyncio
import json
import ssl
from collections.abc import Callable
from functools import cache
from typing import Any
from urllib.parse import urljoin, urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp

from ..errors import ConfigError
from ..support import background
from ..support.text import digest
from . import faults
from .model import Fault, Reply
from .openai_wire import ReplyBuilder

PROXY_ERRORS = (aiohttp.ClientHttpProxyError, aiohttp.ClientProxyConnectionError)


def server_key(address: str, api_key: str | None) -> str:
    """A hash that is the same for all models that share a server and a key, and so its rate limits."""
    return digest(urlsplit(address).netloc or address, api_key)


def refused_redirect(url: str, location: str) -> Fault | None:
    """The fault for a redirect that would take a request, with its key and its data, to another server."""
    old, new = urlsplit(url), urlsplit(urljoin(url, location))
    ports = [each.port or (443 if each.scheme == "https" else 80) for each in (old, new)]
    is_same_port = old.scheme == new.scheme and ports[0] == ports[1]
    if old.hostname == new.hostname and (is_same_port or (new.scheme == "https" and ports == [80, 443])):
        return None
    here, there = (f"{each.scheme}://{each.netloc.rpartition('@')[2]}" for each in (old, new))
    message = f"{here} redirects to another server, {there}, and nothing was sent there."
    advice = "If you trust it with your key and data, give its address as api_base."
    return Fault("unreachable", f"{message} {advice}", lasting=True)


def _proxy_for(url: str) -> str | None:
    """The proxy that the environment names for an address, read as litellm reads it."""
    address, proxies = urlsplit(url), getproxies()
    proxy = proxies.get(address.scheme) or proxies.get("all")
    if not proxy or address.hostname in ("localhost", "127.0.0.1", "::1") or proxy_bypass(address.netloc):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _shown(url: str) -> str:
    address = urlsplit(url)
    return f"{address.scheme}://{address.netloc.rpartition('@')[2]}{address.path}"


def proxy_fault(name: str, url: str, status: int | None) -> Fault:
    """The fault for a proxy that refused a request with `status`, or that gave no answer."""
    proxy = _shown(_proxy_for(url) or url)
    did = f"answered HTTP {status}" if status else "does not answer"
    advice = "Check its address, user and password in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY, or set NO_PROXY."
    message = f"Cannot reach {name}: the proxy {proxy} {did}. {advice}"
    return Fault("unreachable", message, lasting=status in (403, 407))


async def _check_redirect(_: object, __: object, redirect: aiohttp.TraceRequestRedirectParams) -> None:
    headers = redirect.response.headers
    if fault := refused_redirect(str(redirect.url), headers.get("Location") or headers.get("URI", "")):
        redirect.response.close()
        raise fault


@cache
def _session(loop: asyncio.AbstractEventLoop) -> aiohttp.ClientSession:
    tracing = aiohttp.TraceConfig()
    tracing.on_request_redirect.append(_check_redirect)
    session = aiohttp.ClientSession(
        trace_configs=[tracing],
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=30),
        cookie_jar=aiohttp.DummyCookieJar(),
        read_bufsize=2**22,  # Also the longest line of a stream.
    )
    background.at_exit(session.close)
    return session


@cache
def _ssl_context(*_: str | None) -> ssl.SSLContext:
    """Trusts the system's issuers and certifi's, as some Pythons have none. The arguments only key the cache."""
    import certifi

    context = ssl.create_default_context()
    context.load_verify_locations(certifi.where())
    return context


class Poster:
    """Posts to `url` for the model `name`."""

    def __init__(self, name: str, url: str, headers: dict[str, str]) -> None:
        self._url, self._headers = url, headers
        address = urlsplit(url)
        self._shown_url, self._proxy = _shown(url), _proxy_for(url)
        if address.username and "Authorization" in headers:
            raise ConfigError(
                f"The address of {name} has a user name, and there is a key too. A request can carry only one of them."
            )
        if self._proxy and not self._proxy.startswith("http"):
            raise ConfigError(f"{_shown(self._proxy)} is not an HTTP proxy: set HTTPS_PROXY or NO_PROXY.")
        self._ssl = address.scheme != "https" or _ssl_context(*ssl.get_default_verify_paths()[:2])

    async def post(
        self, body: dict[str, Any], builder: ReplyBuilder, translate: Callable[[Any], Any] = lambda same: same
    ) -> Reply:
        """One attempt. `translate` puts the response's JSON into OpenAI's form."""
        session, name = _session(asyncio.get_running_loop()), builder.model.name
        given = self._headers | (builder.request.options.get("extra_headers") or {})
        headers = {header.lower(): str(text) for header, text in given.items()}
        try:
            async with session.post(
                self._url, json=body, headers=headers, proxy=self._proxy, ssl=self._ssl
            ) as response:
                if (status := response.status) == 407:
                    raise proxy_fault(name, self._url, status)
                if status >= 400:
                    text = await response.text(errors="replace")
                    raise faults.of_response(builder.model, builder.request, status, text, response.headers)
                if response.content_type == "text/event-stream":
                    async for line in response.content:
                        if line.startswith(b"data:") and (data := line[5:].strip()) not in (b"[DONE]", b""):
                            builder.add(translate(json.loads(data)))
                else:
                    builder.add(translate(json.loads(await response.read())))
        except PROXY_ERRORS as error:
            raise proxy_fault(name, self._url, getattr(error, "status", None)) from None
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.InvalidURL) as error:
            raise faults.of_connecting(name, self._shown_url, error) from None
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, ConnectionError) as error:
            raise faults.of_breaking(name, error, begun=builder.begun) from None
        except (ValueError, AttributeError, TypeError, KeyError):
            raise Fault(
                "server", f"{self._shown_url} did not answer with a chat completion: check api_base."
            ) from None
        return builder.reply(response.headers)
