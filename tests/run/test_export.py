"""`Run.export` and the module that it writes. Every reply here is scripted."""

import ast
import json
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import by_record, command, sent
from loopback import Status, repl
from rlm_kernel import ConfigError, RunError, TraceError, rlm
from rlm_kernel.kernels.sandbox import unavailable
from rlm_kernel.run.export import file

TICKETS = [f"{('refund', 'login', 'refund')[n % 3]} ticket {n}" for n in range(12)]
LOOK = 'lines = context.splitlines()\ntopics = llm("Name the topics: " + context[:50]).split()\nprint(topics)'
PILOT = 'from typing import Literal\nprint(llm_map("Topic?", lines[:3], returns=Literal[tuple(topics)]))'
LABEL = (
    'labels = llm_map("Topic?", lines, returns=Literal[tuple(topics)])\nn = labels.count("refund")\nprint(n)'
)
HEAD = 'from typing import Literal\n\nTOPICS = Literal["refund", "login"]\n\n\ndef answer(context):\n'
MAP = '    labels = llm_map("Topic?", context.splitlines(), returns=TOPICS).retry()\n'
GOOD = f'{HEAD}{MAP}    return labels.count("refund")\n\nRETURN(answer(context))'


def labeller(seen):
    return "refund login" if "Name the" in seen.prompt else by_record(lambda text: text.split()[0])(seen)


def explored(server, last="RETURN(n)", **settings):
    Path("week1.txt").write_text("\n".join(TICKETS) + "\n")
    server.sub = labeller
    server.script(repl(LOOK), repl(PILOT), repl(LABEL), repl(last))
    return rlm.run("How many ask for a refund?", Path("week1.txt"), **settings)


def python(*words, **options):
    return subprocess.run([sys.executable, *map(str, words)], capture_output=True, text=True, **options)


def test_an_exported_module_answers_a_new_file_with_no_root_call(server):
    run = explored(server)
    paid = len(server.subs)
    server.script(repl(GOOD))

    assert run.export("jobs/weekly.py") == Path("jobs/weekly.py")

    assert len(server.subs) == paid and rlm.last is run
    assert LABEL in "".join(server.turns[-1].texts)
    said = " ".join(ast.get_docstring(ast.parse(Path("jobs/weekly.py").read_text())).split())
    assert said.startswith("How many ask for a refund?") and run.id in said
    assert "12 sub-call results served from the trace" in said and "checked on that data only" in said
    turns = len(server.turns)
    Path("week2.txt").write_text("refund a\nlogin b\nrefund c\n")
    assert python("jobs/weekly.py", "week2.txt").stdout == "2\n"
    assert runpy.run_path("jobs/weekly.py")["answer"]("refund d") == 1
    assert len(server.turns) == turns
    assert rlm.runs()[-1].usage.total.calls == 1  # The export's turn is on the books.


def test_a_grown_file_pays_for_its_new_rows_and_keeps_corrections(server, tmp_path):
    run = explored(server)
    run.batches[-1].correct({4: "refund"})
    server.script(repl(GOOD))
    run.export("weekly.py", cache=True)
    run.batches[-1].correct({1: "refund"})  # The pilot had this record too.
    Path("week2.txt").write_text("\n".join([*TICKETS, "refund new", "login new"]))
    server.requests.clear()

    done = python(tmp_path / "weekly.py", tmp_path / "week2.txt", cwd="/")

    assert (done.stdout, sent(server)) == ("11\n", ["refund new", "login new"])


@pytest.mark.parametrize("last", ["RETURN(n)", "RETURN(8)"])
def test_the_root_is_told_why_and_nothing_unproved_is_saved(server, last):
    run = explored(server, last)
    paid = len(server.subs)
    refusals = {
        f"{HEAD}    return 8": "does not depend on its argument",
        f"{HEAD}    return 8 if context else 0": "leaves out a batch that the answer used",
        f"{HEAD}    return context.count('refund')": "the llm_map of 12 records with the instruction 'Topic?'",
        f"{HEAD}{MAP}    return context.count('refund')": "does not depend on `llm_map(",
        f"{HEAD}{MAP.replace('Topic?', 'Topic')}    return labels.count('refund')": "made no call like",
        f"{HEAD}{MAP.replace('context', 'context.upper()')}    return len(labels)": "'REFUND TICKET 0'",
        f"{HEAD}{MAP.replace('lines()', 'lines()[:11]')}    return labels.count('refund') + 1": "1 record of",
        f"{HEAD}{MAP}    return labels.count('login')": "answer(context) is 4, and in the run it was 8",
        f"{HEAD}{MAP}    return labels.count(topics[0])": "uses topics, which it does not define",
        f"{HEAD}{MAP}    return labels.count('refund') / 0": "ZeroDivisionError",
        f"{HEAD}{MAP}    !ls": "not plain Python",
        f"{HEAD}{MAP}    return labels.correct({{0: 'refund'}}).count('refund')": "It calls .correct()",
        f"WORDS = llm('Name the topics: ')\n{GOOD}": "importing it would cost money",
    }
    codes = list(refusals)
    for four in (codes[:4], codes[4:8], codes[8:12], codes[-4:]):
        server.script(*map(repl, four))
        with pytest.raises(RunError, match=r"weekly\.py was not saved, after 4 tries") as raised:
            run.export("weekly.py")
        told = [turn.prompt for turn in server.turns[-3:]] + [str(raised.value)]
        assert [
            refusals[code] for code, text in zip(four, told, strict=True) if refusals[code] not in text
        ] == []
    assert not Path("weekly.py").exists() and len(server.subs) == paid
    with pytest.raises(TraceError, match="is an export"):
        raised.value.run.resume()
    server.script(*map(repl, [*codes[:3], GOOD]))
    assert raised.value.run.export("weekly.py").exists()


def test_a_function_that_only_seems_to_read_its_argument_is_refused(server):
    server.script(
        repl("RETURN(len(context))"), *[repl("def answer(context):\n    return 3 if context else 0")] * 4
    )
    with pytest.raises(RunError, match="same answer when `context` is an empty object"):
        rlm.run("How long?", "abc").export("long.py")


def test_a_summary_of_summaries_needs_only_what_it_cannot_do_without(server):
    code = (
        "def brief(part):\n    return llm('Brief: ' + part)\n"
        "notes = []\nfor part in context:\n    notes.append(brief(part))\n"
        "unused = llm_batch(['Mood: ' + part for part in context])"
    )
    module = "def answer(context):\n    return ' '.join(llm('Brief: ' + part) for part in context)"
    typed = "def answer(context):\n    return llm('Brief: ' + context[0]) + ' echo Brief: b'"
    server.script(repl(code), repl("RETURN(' '.join(notes))"), repl(typed), repl(module))
    rlm.run("Sum up.", ["a", "b"]).export("brief.py")
    assert all(words in server.turns[-1].prompt for words in ("leaves out a batch", "llm of 1 record"))
    Path("parts.txt").write_bytes(b"\xef\xbb\xbfx\r\n\r\ny\r\n")
    assert python("brief.py", "parts.txt").stdout == "echo Brief: x echo Brief: y\n"
    Path("parts.csv").write_text("text\nx\n")
    refused = python("brief.py", "parts.csv")
    assert refused.returncode == 1 and "takes a list of texts" in refused.stderr


def test_records_that_failed_in_the_run_fail_in_the_check(server):
    server.sub = lambda seen: Status(400) if "bad" in seen.prompt else "yes"
    count = "sum(not isinstance(each, Failure) for each in llm_batch(context).retry())"
    server.script(repl(f"RETURN({count})"), repl(f"def answer(context):\n    return {count}"))
    run = rlm.run("How many can be read?", ["good", "bad", "good"])
    paid = len(server.subs)
    run.export("read.py")
    assert run.value == 2 and len(server.subs) == paid


@pytest.mark.full_size
def test_a_table_in_a_variable_becomes_the_argument_and_is_read_with_its_types(server):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"id": ["007", "010"], "day": pandas.to_datetime(["2025-01-31", "2025-02-01"])})
    body = "df['month'] = df.day.dt.month\nRETURN(df[df.month >= SINCE].set_index('id').month)"
    module = "SINCE = 2\n\ndef answer(context):\n    df = context\n    " + body.replace(
        "\nRETURN", "\n    return "
    )
    server.script(repl(body), repl(module))
    rlm.run("Which are new?", namespace={"df": frame, "SINCE": 2}).export("new.py")
    assert "The data was the user's variable `df`" in server.turns[-1].prompt
    Path("new.csv").write_bytes(b"\xef\xbb\xbfid,day\r\n001,2025-03-01\r\n002,2025-01-01\r\n")
    assert json.loads(python("new.py", "new.csv").stdout) == {"001": 3}
    Path("new.csv").write_text("id,day\n001,01/03/2025\n")
    assert "column 'day' may be 2025-01-03 or 2025-03-01" in python("new.py", "new.csv").stderr


@pytest.mark.parametrize("keep_default_na", [True, False])
@pytest.mark.parametrize(
    "records", ["context", "[f'{n} {text}' for n, text in zip(context.n, context.text)]"]
)
@pytest.mark.quick_cases(1)
def test_missing_cells_in_a_grown_table_leave_its_old_records_as_they_were(server, keep_default_na, records):
    pandas = pytest.importorskip("pandas")
    Path("week.csv").write_text(week := "n,text\n1,N/A\n2,login\n")
    count = f"sum(llm_map('Refund?', {records}, returns=bool))"
    server.sub = by_record(lambda record: "refund" in str(record))
    server.script(repl(f"RETURN({count})"), repl(f"def answer(context):\n    return {count}"))
    run = rlm.run("How many?", pandas.read_csv("week.csv", keep_default_na=keep_default_na))
    run.batches[0].correct({0: True})
    run.export("weekly.py", cache=True)
    Path("week.csv").write_text(week + ",refund\n")
    if keep_default_na:  # Nothing says whether the run's gap was N/A, so the command asks for this edit.
        assert '"text, missing N/A"' in python("weekly.py", "week.csv").stderr
        module = Path("weekly.py")
        module.write_text(module.read_text().replace(': "text"', ': "text, missing N/A"'))
    server.requests.clear()
    assert (python("weekly.py", "week.csv").stdout, len(sent(server))) == ("2\n", 1)


def test_a_tool_is_an_argument_and_children_are_served_from_the_trace(server):
    work = "sum(rlm_batch([('Child', part) for part in context])) * rate()"
    server.plays(
        {
            "Total": [repl(f"RETURN({work})")],
            "Child": [repl("RETURN(len(context))")],
            "Write": [repl(f"def answer(context, *, rate):\n    return {work}")],
        }
    )
    run = rlm.run("Total?", ["ab", "c"], tools={"rate": lambda: 10})
    turns = len(server.turns)
    text = run.export("total.py").read_text()
    assert len(server.turns) == turns + 1
    assert "child runs, which call a root model" in " ".join(text.split())
    assert "Import it" in python("total.py", "x").stderr


def test_the_notebook_of_an_export_runs_and_asks_for_nothing(server, kernel):
    run = explored(server)
    server.script(repl(GOOD))
    run.export("weekly.py")
    cells = json.loads((rlm.runs()[-1].path / "trace.ipynb").read_text())["cells"]
    code = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    assert "record of an export" in code[0] and [kernel.run(each).ok for each in code] == [True, True]


def test_a_file_that_is_the_users_is_never_replaced(server):
    run = explored(server)
    server.script(repl(GOOD), repl(GOOD))
    path = run.export("weekly.py")
    run.export(path)
    path.write_text(edited := path.read_text().replace("login", "sign-in"))
    turns = len(server.turns)
    for name, why in [(path, "was edited since"), ("week1.txt", "must end in .py")]:
        with pytest.raises(ConfigError, match=why):
            run.export(name)
    assert path.read_text() == edited and len(server.turns) == turns


def test_the_command_exports_the_latest_run_from_its_trace(server):
    explored(server)
    server.script(repl(GOOD), repl(GOOD))
    for name in ("weekly.py", "again.py"):  # The second time, the latest run is the export.
        done = command("rlm-kernel", "export", name)
        assert done.stdout.startswith(f"Saved {name}."), done.stderr
    assert python("again.py", input="refund a\n").stdout == "1\n"


@pytest.mark.skipif(bool(unavailable()), reason=f"no sandbox: {unavailable()}")
@pytest.mark.full_size
def test_a_sandboxed_run_is_checked_in_the_sandbox(server, tmp_path):
    run = rlm.load(explored(server, sandbox=True).id)
    leak = f"import os\nos.system('touch {tmp_path}/out')\n{GOOD}"
    server.script(repl(leak))
    assert "In the sandbox" in run.export("weekly.py").read_text()
    assert not (tmp_path / "out").exists()


@given(st.text(st.sampled_from('"\\\n\r#a\0 é\u202e') | st.characters(), min_size=1))
def test_a_question_stays_text_in_the_docstring(question):
    module = ast.parse(f'"""{file.escaped(question)}\n"""'.encode())
    assert ast.get_docstring(module, clean=False) == question + "\n" and len(module.body) == 1


def test_an_export_with_a_refused_key_or_a_dead_process_does_not_advise_resume(server):
    run = explored(server)
    server.script(Status(401, "Incorrect API key provided."))
    with pytest.raises(RunError) as raised:
        run.export("weekly.py")
    failed = raised.value.run
    journal = failed.path / "events.jsonl"
    journal.write_text("".join(journal.read_text().splitlines(keepends=True)[:-1]))
    crashed = rlm.load(failed.path)
    assert (failed.status, crashed.status) == ("failed", "crashed")
    assert not any("resume" in each.error for each in (failed, crashed))
