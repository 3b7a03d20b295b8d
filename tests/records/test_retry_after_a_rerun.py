"""A batch that a resume has repeated is retried with the models of the run's own call."""

import pytest

from helpers import another_process
from loopback import repl
from rlm_kernel import ConfigError, Scripted, rlm

ASK = repl("labels = llm_batch(['a', 'b'])")
RERUNS = {
    "resume": lambda run: run.resume(),
    "resume twice": lambda run: run.resume().resume(),
    "replay and resume": lambda run: run.replay().resume(),
}


def run_with_a_failure():
    """Its sub-model fails the first time that it is asked about b."""
    asked = []

    def answer(prompt):
        asked.append(prompt)
        if prompt == "b" and asked.count("b") == 1:
            raise ValueError("not yet")
        return prompt.upper()

    model = Scripted([ASK, repl("RETURN(len(labels))")])
    return rlm.run("Label them.", model=model, sub_model=Scripted(answer)), asked


@pytest.mark.parametrize("rerun", RERUNS)
def test_a_repeated_batch_is_retried_with_the_sub_model_that_the_run_was_given(rerun):
    run, asked = run_with_a_failure()
    [batch] = RERUNS[rerun](run).batches
    assert len(batch.failures) == 1
    assert list(batch.retry()) == ["A", "B"]
    assert sorted(asked) == ["a", "b", "b"]


def test_the_batch_of_a_rebuilt_namespace_is_retried_with_it_too():
    run, _ = run_with_a_failure()
    run.undo()
    rlm.configure(model=Scripted(lambda _: "from another model"))
    assert list(run.resume().variables["labels"].retry()) == ["A", "B"]


def test_the_batch_of_a_loaded_run_still_needs_its_model_to_be_set(server, monkeypatch):
    run, _ = run_with_a_failure()
    another_process(monkeypatch)
    with pytest.raises(ConfigError, match="comes from a trace and was made with scripted"):
        rlm.load(run.path).resume().batches[0].retry()
    assert not server.subs
