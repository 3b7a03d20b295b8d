"""The benchmarks' model: an OpenAI-protocol server in a process of its own, with scripted replies.

A prompt that starts with PING takes 100 ms, and a child's turn takes a second. Other requests get, at once,
the replies that were last posted to /script, in order. It prints its port.
"""

import asyncio
import json
import socket
import time
from collections import deque

from aiohttp import web

script, arrivals = deque(), []


async def set_script(request):
    script.clear()
    arrivals.clear()
    script.extend(await request.json())
    return web.Response()


async def get_arrivals(_):
    return web.json_response(arrivals)


async def complete(request):
    body = await request.json()
    prompt = str(body["messages"][-1]["content"])
    if prompt.startswith("PING"):
        text = await asyncio.sleep(0.1, "pong")
    elif "Question: CHILD" in prompt:
        text = await asyncio.sleep(1, "```repl\nRETURN(len(context))\n```")
    else:
        arrivals.append(time.perf_counter())
        text = script.popleft()
    usage = {"prompt_tokens": 10, "completion_tokens": 10, "total_tokens": 20}
    choice = {"index": 0, "finish_reason": "stop"}
    reply = {"id": "1", "created": 1, "model": "scripted", "object": "chat.completion", "usage": usage}
    message = {"role": "assistant", "content": text}
    if not body.get("stream"):
        return web.json_response(reply | {"choices": [choice | {"message": message}]})
    chunk = json.dumps(reply | {"choices": [choice | {"delta": message}]})
    return web.Response(text=f"data: {chunk}\n\ndata: [DONE]\n\n", content_type="text/event-stream")


if __name__ == "__main__":
    app = web.Application(client_max_size=2**30)
    app.add_routes([web.post("/script", set_script), web.post("/v1/chat/completions", complete)])
    app.add_routes([web.get("/arrivals", get_arrivals)])
    listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    print(listener.getsockname()[1], flush=True)
    web.run_app(app, sock=listener, print=None, access_log=None, backlog=1024)
