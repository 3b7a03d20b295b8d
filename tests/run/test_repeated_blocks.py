"""A model that goes round in circles is told how a run ends."""

import pytest

from loopback import repl
from rlm_kernel import Scripted, rlm


@pytest.mark.parametrize(
    ("blocks", "is_told"),
    [
        (["print(max(context))"] * 2, True),
        (["print(max(context))", "print(min(context))"], False),
        (["print(context.pop())"] * 2, False),
    ],
)
def test_only_the_same_code_with_the_same_output_brings_a_reminder_of_return(blocks, is_told):
    run = rlm.run("Which?", [1, 2, 3], model=Scripted([*map(repl, blocks), repl("RETURN(3)")]))
    told = ["Printing does not end the run" in each.aside for each in run.history if each.role == "user"]
    assert told[:3] == [False, False, is_told]
