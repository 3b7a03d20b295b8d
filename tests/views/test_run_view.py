"""What a run's widget shows and does, with no kernel, comm or page. Replies are scripted."""

import gc
import re
import weakref

from helpers import until
from loopback import repl
from rlm_kernel import Scripted, rlm
from rlm_kernel.views.widget.run_view import StoredView

COUNT = "found = llm_batch(['a', 'b', 'c'], returns=bool)\nRETURN(f'{sum(found)} are true')"


def counted():
    return rlm.run("How many?", model=Scripted([repl(COUNT)]), sub_model=Scripted(lambda _: "true"))


def page(view):
    return "".join(view.sections().values())


def test_a_correction_is_stored_saved_at_once_and_recomputed():
    run, changes = counted(), []
    view = StoredView(run.trace, run)
    view.on_change = changes.append
    false = re.search(r'data-choices="[^"]*\[([^\]]*)', page(view))[1].lower().split(",")
    choice = next(at for at, label in enumerate(false) if "false" in label)
    click = {"ask": "correct", "id": run.batch_spans()[0].id, "row": 1, "column": 2, "choice": choice}
    assert view.answer(click) == "" and True in changes
    assert rlm.load(run.id).batches[0] == [True, False, True]
    view.act({"action": "recompute"})
    until(lambda: "2 are true" in page(view))
    assert "2 are true" in view.snapshot() and run.value == "3 are true"


def test_a_review_hides_the_answer_until_it_is_closed():
    run = counted()
    view = StoredView(run.trace, run)
    view.act({"action": "review", "text": re.search(r'<option value="([^"]+)"', page(view))[1]})
    assert "Record 1 of 3" in page(view) and "3 are true" not in page(view)
    view.act({"action": "close-review"})
    assert "3 are true" in page(view)


def test_it_does_not_keep_its_run_alive_and_still_shows_it():
    run = rlm.load(counted().id)
    view, alive = StoredView(run.trace, run), weakref.ref(run)
    del run
    gc.collect()
    assert alive() is None and "3 are true" in page(view)
