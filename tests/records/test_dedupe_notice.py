"""A batch says when its index keeps `dedupe` from saving calls. Replies are scripted."""

import pandas as pd
import pytest

from helpers import by_record, sent
from rlm_kernel import llm_map


@pytest.fixture
def said(server, capsys):
    """What a map prints on stderr."""
    server.sub = by_record(lambda _: False)

    def said(records, **options):
        capsys.readouterr()
        llm_map("Odd?", records, returns=bool, **options)
        return capsys.readouterr().err

    return said


@pytest.mark.parametrize("keys", [["id"], ["id", "shop"]])
def test_dedupe_says_when_only_the_index_sets_rows_apart(said, server, keys):
    frame = pd.DataFrame({"id": [1, 2, 3], "shop": "x", "text": ["a", "a", "b"]}).set_index(keys)
    assert "dedupe" not in said(frame) + said(frame[1:], dedupe=True)
    notice = said(frame, dedupe=True)
    assert "dedupe missed 1 row" in notice
    server.requests.clear()
    advised = eval(notice[notice.index("frame.reset_index") : notice.index("True)") + 5])
    assert "dedupe" not in said(advised, dedupe=True) and len(sent(server)) == 2
