"""What is compared: each subject runs a list of blocks as one run, with its own names for batch and return."""

import asyncio
import json
import os
from functools import partialmethod
from itertools import count
from typing import Literal
from urllib.request import urlopen

os.environ.update(LITELLM_LOCAL_MODEL_COST_MAP="True", LITELLM_MODE="PRODUCTION")
CONCURRENCY = 64


class Subject:
    def __init__(self, address):
        self.address, self.url = address, f"{address}/v1"

    def run(self, blocks, answer, context="data"):
        replies = [self.reply(code) for code in [*blocks[:-1], f"{blocks[-1]}\n{self.ending.format(answer)}"]]
        urlopen(f"{self.address}/script", json.dumps(replies).encode()).close()
        return str(self.ask(context))

    def reply(self, code):
        return f"```repl\n{code}\n```"

    def fan_out(self, count):
        block = f"found = {self.batch}(['PING %d' % n for n in range({count})])"
        return int(self.run([block], "found.count('pong')"))


class Ours(Subject):
    """With its journal and trace notebook on."""

    batch, ending, model = "llm_batch", "RETURN({})", "endpoint/scripted"

    repeats = count(1)  # So that each run looks in the cache, and finds nothing of the warm-up's.

    def ask(self, context):
        from rlm_kernel import rlm

        limits = {"max_calls": 10**6, "max_iterations": 1000, "concurrency": CONCURRENCY, "max_cost": 1000}
        return rlm(
            "Go.",
            context,
            repeat=next(self.repeats),
            model=self.model,
            api_base=self.url,
            price=(1, 1),
            **limits,
        )

    def configure(self, **settings):
        from rlm_kernel import rlm

        limits = {"max_calls": 10**6, "concurrency": CONCURRENCY, "max_cost": 1000}
        rlm.configure(model=self.model, api_base=self.url, price=(1, 1), **limits, **settings)

    def label(self, instruction, records, labels):
        from rlm_kernel import llm_map

        self.configure()
        return llm_map(instruction, records, returns=Literal[tuple(labels)])


class OursOnLitellm(Ours):
    """An option that only litellm knows sends every call through it."""

    model = "openai/scripted"

    def ask(self, context):
        self.configure(model_options={"extra_headers": {"x-through": "litellm"}})
        return super().ask(context)


class Rlms(Subject):
    """With no logger, as it ships, and its 16 calls at a time raised to the others' concurrency."""

    batch, ending = "llm_query_batched", "answer['content'] = str({}); answer['ready'] = True"

    def ask(self, context):
        from rlm import RLM
        from rlm.core.lm_handler import LMHandler

        LMHandler.__init__ = partialmethod(LMHandler.__init__, batch_max_concurrent=CONCURRENCY)
        backend = {"model_name": "scripted", "base_url": self.url, "api_key": "none"}
        return RLM(backend_kwargs=backend, max_iterations=1000).completion(context, "Go.").response


class Dspy(Subject):
    """With its local interpreter, and its 8 calls at a time raised to the others' concurrency."""

    batch, ending = "llm_query_batched", "SUBMIT(answer=str({}))"

    def reply(self, code):
        return f"<plan>Next.</plan>\n<code>\n```python\n{code}\n```\n</code>"

    def ask(self, context):
        import dspy
        from dspy.primitives.local_interpreter import LocalInterpreter

        dspy.RLM._make_llm_tools = partialmethod(dspy.RLM._make_llm_tools, max_workers=CONCURRENCY)
        dspy.configure(
            lm=dspy.LM("openai/scripted", model_type="chat", api_base=self.url, api_key="none", cache=False)
        )
        limits = {"max_iters": 1000, "max_llm_calls": 10**6}
        return dspy.RLM("context -> answer", interpreter_factory=LocalInterpreter, **limits)(
            context=context
        ).answer


class Lotus(Subject):
    """`sem_map` has no type for its answers, so the instruction lists the labels."""

    def label(self, instruction, records, labels):
        import lotus
        import pandas

        lotus.settings.configure(lm=lotus.models.LM("openai/scripted", api_base=self.url, api_key="none"))
        asked = f"{instruction} {{text}} Answer with exactly one of: {', '.join(labels)}"
        return list(pandas.DataFrame({"text": records}).sem_map(asked)["_map"])


class BareLitellm(Subject):
    def __init__(self, address):
        super().__init__(address)
        self.runner = asyncio.Runner()

    async def call(self, messages):
        import litellm

        reply = await litellm.acompletion("openai/scripted", messages, api_base=self.url, api_key="none")
        return reply.choices[0].message.content

    def fan_out(self, count):
        numbers, found = iter(range(count)), []

        async def work():
            for number in numbers:
                found.append(await self.call([{"role": "user", "content": f"PING {number}"}]))

        async def together():
            await asyncio.gather(*(work() for _ in range(CONCURRENCY)))

        self.runner.run(together())
        return found.count("pong")


class BareAiohttp(BareLitellm):
    session = None

    async def call(self, messages):
        import aiohttp

        self.session = self.session or aiohttp.ClientSession()
        async with self.session.post(f"{self.url}/chat/completions", json={"messages": messages}) as response:
            return (await response.json())["choices"][0]["message"]["content"]
