"""What only the cache or a quote needs is not computed without one, and a file has one encoding."""

import pickle
import subprocess
import sys

import pytest

from loopback import repl
from rlm_kernel import Quote, Scripted, rlm
from rlm_kernel.inputs import files


class Query:
    """Stands for a lazy table, whose `repr` runs its query."""

    runs = 0

    def __repr__(self):
        self.runs += 1
        return "a query"


def test_a_context_is_read_only_for_its_fingerprint_and_its_description():
    assert rlm("Go.", query := Query(), model=Scripted([repl("RETURN(1)")])) == 1
    assert query.runs == 2


def test_so_is_the_context_of_a_child():
    replies = [repl("RETURN(rlm('Go.', context['query']))"), repl("RETURN(1)")]
    alone, handed_on = Query(), Query()
    rlm("Go.", {"query": alone}, model=Scripted([repl("RETURN(1)")]))
    assert rlm("Go.", {"query": handed_on}, model=Scripted(replies)) == 1
    assert handed_on.runs - alone.runs == 2


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_a_quote_is_found_in_a_large_file_of_any_encoding_that_is_read(encoding, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "LARGEST_TEXT", 10)
    (path := tmp_path / "log.txt").write_text("first line\nthe café closed\n", encoding=encoding)
    quote = rlm("Where?", path, returns=Quote, model=Scripted([repl("RETURN('café closed')")]))
    assert (quote, quote.start, quote.line) == ("café closed", 15, 2)


def test_an_answer_is_searched_for_quotes_only_once_there_is_one():
    script = """if True:
        import dataclasses, pickle, sys
        from rlm_kernel import Scripted, rlm

        @dataclasses.dataclass
        class Finding:
            evidence: object

            def __repr__(self):
                return "a finding"

            def __getattribute__(self, name):
                if name == "evidence":
                    print("searched")
                return super().__getattribute__(name)

        def answer(evidence):
            model = Scripted(["```repl\\nRETURN(find())\\n```"])
            return rlm.run("Go.", "a fee", tools={"find": lambda: Finding(evidence)}, model=model)

        answer("fee")
        print("unpickled")
        print(answer(pickle.load(sys.stdin.buffer)).stored_value["quotes"][0]["start"])
    """
    quote = pickle.dumps(Quote("fee"))
    done = subprocess.run([sys.executable, "-c", script], input=quote, capture_output=True, check=True)
    assert list(dict.fromkeys(done.stdout.decode().split())) == ["unpickled", "searched", "2"]
