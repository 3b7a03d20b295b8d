"""Labels and stored answers are no part of a folder, nor of what a run did. Every reply is scripted."""

import subprocess
from functools import partial
from pathlib import Path

import pytest

from helpers import by_record
from loopback import repl
from rlm_kernel import llm_map, rlm
from rlm_kernel.records import chunks


@pytest.mark.parametrize("is_repository", [False, True])
def test_a_label_does_not_make_a_folder_another(server, is_repository):
    if is_repository:
        subprocess.run(["git", "init", "-q"], check=True)
    Path("a.txt").write_text("a")
    code = "print([*context], [*context.tracked])\nlabels = llm_map('Kind?', [*context.tracked.values()])"
    server.script(repl(code), repl("RETURN(list(labels))"))
    server.sub = by_record(lambda _: "plain")
    rlm.run("Root.", Path()).batches[0].correct({0: "odd"})
    assert list(Path("rlm-labels").glob("*.jsonl"))
    assert rlm("Root.", Path()) == ["odd"] and len(server.requests) == 3


def test_storing_asks_for_no_consent_and_is_not_undone(server, monkeypatch):
    monkeypatch.setattr(chunks, "SIZE", 2)  # So that records wait on disk.
    server.sub = by_record(lambda _: "plain")
    mine = llm_map("Kind?", ["a", "b"])

    def answer(slot, seen):
        mine.correct({slot: "odd"})  # As the user does in a widget, while a block runs.
        return by_record(lambda _: "plain")(seen)

    for slot in (0, 1):  # The second run adds to files that it did not make.
        server.sub = partial(answer, slot)
        server.script(repl(f"llm_map('Kind?', list('abcde{slot}'))\nRETURN(1)"))
        run = rlm.run(f"Root {slot}.")
        files = [Path(".rlm/answers/answers.jsonl"), *Path("rlm-labels").iterdir()]
        before = [path.read_bytes() for path in files]
        assert run.value == 1 and run.undo() == []
        assert [path.read_bytes() for path in files] == before and b"".join(before[1:]).count(
            b"odd"
        ) == slot + 1
