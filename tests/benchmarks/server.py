"""The benchmarks' model: an OpenAI-protocol server in a process of its own, with scripted replies.

A prompt that starts with PING takes 100 ms. One with SLOW, and a child's turn, take a second. Others are answered
at once: one that starts with ECHO with itself, a request for labels from the table posted to /labels, and the rest
with the replies that were last posted to /script, in order. Anthropic's and Gemini's protocols serve only PING
and SLOW. It prints its port.
"""

import asyncio
import json
import re
import socket
import time
from collections import deque

from aiohttp import web

script, arrivals = deque(), []
labels, exchanges, echoes, pack_sizes = {}, [], [], []


async def set_script(request):
    script.clear()
    arrivals.clear()
    script.extend(await request.json())
    return web.Response()


async def get_arrivals(_):
    return web.json_response(arrivals)


async def set_labels(request):
    labels.clear()
    exchanges.clear()
    labels.update(await request.json())
    return web.Response()


async def get_exchanges(_):
    return web.json_response(exchanges)


async def count_echoes(_):
    return web.json_response(len(echoes))


async def count_labelled(_):
    return web.json_response(sum(pack_sizes))


def labelled(prompt):
    """The labels in the form that the prompt asks for. A record that is not in the table gets "other"."""
    lines = re.findall(r"^(\d{3,}) (.+)$", prompt, re.MULTILINE)
    found = {int(id): labels.get(json.loads(line), "other") if labels else "other" for id, line in lines}
    pack_sizes.append(len(found) or 1)
    if not found:  # LOTUS puts its record in guillemets.
        alone = re.search("«(.*)»", prompt, re.DOTALL)
        return labels.get(alone[1] if alone else prompt.split("\n\n")[1], "other")
    if '{"results":' not in prompt:
        return "\n".join(f"{id} {label}" for id, label in found.items())
    results = [{"id": id, "value": label} for id, label in found.items()]
    return json.dumps({"results": results}, separators=(",", ":"))


async def pong(prompt):
    return await asyncio.sleep(1 if prompt.startswith("SLOW") else 0.1, "pong")


async def complete_as_anthropic(request):
    text = await pong((await request.json())["messages"][-1]["content"][0]["text"])
    reply = {
        "id": "1",
        "type": "message",
        "role": "assistant",
        "model": "scripted",
        "stop_reason": "end_turn",
    }
    usage = {"input_tokens": 10, "output_tokens": 10}
    return web.json_response(reply | {"content": [{"type": "text", "text": text}], "usage": usage})


async def complete_as_gemini(request):
    text = await pong((await request.json())["contents"][-1]["parts"][0]["text"])
    candidate = {"content": {"role": "model", "parts": [{"text": text}]}, "finishReason": "STOP"}
    usage = {"promptTokenCount": 10, "candidatesTokenCount": 10, "totalTokenCount": 20}
    return web.json_response({"candidates": [candidate], "usageMetadata": usage})


async def complete(request):
    body = await request.json()
    prompt = str(body["messages"][-1]["content"])
    if prompt.startswith(("PING", "SLOW")):
        text = await pong(prompt)
    elif "Question: CHILD" in prompt:
        text = await asyncio.sleep(1, "```repl\nRETURN(len(context))\n```")
    elif prompt.startswith("ECHO"):
        echoes.append(text := prompt)
    elif "Label each" in prompt:
        text = labelled(prompt)
        if labels:
            schema = json.dumps(body["response_format"]) if body.get("response_format") else ""
            exchanges.append([[*(message["content"] for message in body["messages"]), schema], text])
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
    app.add_routes([web.get("/arrivals", get_arrivals), web.get("/exchanges", get_exchanges)])
    app.add_routes([web.get("/labelled", count_labelled)])
    app.add_routes([web.post("/labels", set_labels), web.get("/echoes", count_echoes)])
    app.add_routes(
        [web.post("/v1/messages", complete_as_anthropic), web.post("/v1/models/{name}", complete_as_gemini)]
    )
    listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    print(listener.getsockname()[1], flush=True)
    web.run_app(app, sock=listener, print=None, access_log=None, backlog=1024)
