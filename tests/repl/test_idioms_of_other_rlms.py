"""What other RLMs have taught models works, or its error says what to write, and nothing is bought twice."""

import pytest

from loopback import repl
from rlm_kernel import rlm

AWAITED = [
    "found = [await llm_query('1'), await llm('2')]",
    "found = await llm_query_batched(['1', '2'])",
    "found = await asyncio.gather(llm_query('1'), llm_query('2'))",
    "tasks = [llm_query(p) for p in '12']\nfound = await asyncio.gather(*tasks, return_exceptions=True)",
    "from asyncio import gather\nfound = sum(await gather(llm_query_batched(['1']), llm_batch(['2'])), [])",
    "found = [str(n) for n in await asyncio.gather(*(llm(p, returns=int) for p in '12'))]",
    "async def ask(p):\n    return await llm_query(p)\nasync def main():\n"
    "    return await asyncio.gather(*map(ask, '12'))\nfound = asyncio.run(main())",
    "found = [await rlm_query(p, max_depth=1) for p in '12']",
]


@pytest.mark.parametrize("code", AWAITED)
def test_calls_can_be_awaited(server, code):
    server.sub = lambda seen: seen.prompt[0]
    server.script(repl(f"import asyncio\n{code}\nRETURN(list(found))"))
    assert rlm("Go.") == ["1", "2"] and len(server.subs) == 2
    assert rlm.last.replay().value == ["1", "2"] and len(server.subs) == 2


def test_awaiting_works_in_another_kernel(server):
    server.script(repl("RETURN(await llm_query('a'))"))
    assert rlm("Go.", kernel="rlm") == "echo a"


def test_real_mistakes_with_asyncio_are_still_errors_and_other_functions_are_left_alone(server):
    server.script(
        repl("import asyncio\nasync def main(): pass\nasyncio.run(main)"),
        repl("def gather(x): return x\nawait asyncio.sleep(0)\nRETURN(gather(3))"),
    )
    assert rlm("Go.") == 3 and "a coroutine was expected" in server.turns[1].prompt


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("FINAL_VAR('x')", "Write RETURN(x)"),
        ("FINAL_VAR(llm_query('b'))", "Write RETURN(x)"),
        ("print(SHOW_VARS())", "print(dir())"),
        ("print(answer['content'])", "RETURN(value)"),
        ("answer['content'] = x\nanswer['ready'] = True", "RETURN(value)"),
        ("if x:\n    answer.update(content=x, ready=True)", "RETURN(value)"),
        ("answer = x\nanswer['ready'] = True", "RETURN(value)"),
        ("answer = {}\nanswer['content'] = x\nanswer['ready'] = True", "does not end the run"),
        ("answer = {'content': x, 'ready': True}", "does not end the run"),
    ],
)
def test_other_ways_to_end_a_run_say_what_to_write(server, code, said):
    server.script(repl(f"x = llm_query('a')\n{code}"), repl("RETURN(x)"))
    assert rlm("Go.") == "echo a" and len(server.subs) == 1
    assert said in server.turns[1].prompt


def test_a_dict_that_the_model_calls_answer_is_an_ordinary_one(server):
    server.script(repl("answer = {}"), repl("answer['content'] = 1\nanswer['ready'] = True\nRETURN(answer)"))
    assert rlm("Go.") == {"content": 1, "ready": True}
    assert not rlm.last.iterations[1].cells[0].output
