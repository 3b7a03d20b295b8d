"""A quote that was found in a copy, a prompt or a transcription. The replies are scripted."""

from pathlib import Path

import pytest

from loopback import repl
from rlm_kernel import Quote, rlm


@pytest.fixture
def folder():
    Path("files").mkdir()
    Path("files/b.txt").write_text("Bakery\nTotal 77.00\nThank you\n\nLaundry\nTotal 77.00\nCome again\n")
    Path("files/a-link.txt").symlink_to("b.txt")
    return Path("files")


def place(run):
    return [(each["source"], each["line"]) for each in run.summary()["quotes"]]


@pytest.mark.parametrize("text", ["Corner Shop\nTotal 77.00", "Total 77.00\nPaid by card"])
def test_a_transcriptions_quote_is_not_credited_to_a_file_with_the_same_words(server, folder, text):
    server.turn = repl(f"RETURN(Quote('Total 77.00', {text!r}))")
    assert place(rlm.run("Go.", folder)) == [(None, None)]
    typed = rlm.run("Go.", folder, returns=Quote, max_iterations=1)
    assert typed.status == "max_iterations" and "such as a transcription" in typed.cells()[0].error


@pytest.mark.parametrize("returns", [None, Quote])
def test_a_quote_from_a_joined_prompt_gets_the_place_of_its_piece_and_not_the_first(server, folder, returns):
    server.sub = '{"value": "Total 77.00"}'
    server.turn = repl("RETURN(llm('Quote this: ' + context['b.txt'].split('\\n\\n')[1], returns=Quote))")
    assert place(rlm.run("Go.", folder, returns=returns)) == [("b.txt", 6)]
