"""The digest by which the inspector knows whether a value is still as a block left it."""

import copy
import dataclasses
import datetime
from collections import Counter
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlm_kernel.values.digest import digest

DATA = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=3),
)


@dataclasses.dataclass
class Point:
    x: int


@given(DATA, DATA)
def test_plain_data_has_one_digest_exactly_when_it_reads_the_same(one, other):
    assert digest(one) is not None and digest(one) == digest(copy.deepcopy(one))
    assert (digest(one) == digest(other)) == (repr(one) == repr(other))


@pytest.mark.parametrize(
    "make",
    [
        lambda n: pd.DataFrame({"a": [1.5, None], "b": ["x", str(n)]}),
        lambda n: pd.DataFrame({"a": [1]}, index=pd.MultiIndex.from_tuples([("k", n)])),
        lambda n: pd.Series(pd.to_datetime([f"2026-01-0{n}", None], utc=True)),
        lambda n: pd.Series([n, None], dtype="Int64"),
        lambda n: pd.Series([n], dtype="category"),
        lambda n: np.arange(6).reshape(2, 3).T * n,
        lambda n: np.array([[n], "x"], dtype=object),
        lambda n: [Point(n), Counter("ab"), np.float64(2)],
        lambda n: {datetime.date(2026, 1, 1): Decimal(n), pd.Timestamp("2026"): {1}},
    ],
)
def test_tables_arrays_and_records_keep_their_digest_until_they_change(make):
    before = digest(value := make(1))
    repr(value)
    assert before is not None and before == digest(value) == digest(make(1)) != digest(make(2))


def test_it_runs_no_code_of_a_value_and_gives_up_on_what_it_cannot_know():
    class Trap:
        def __reduce_ex__(self, _):
            pytest.fail("It was pickled.")

    ring = []
    ring.append(ring)
    unknown = [Trap(), [Trap()], ring, iter([1]), np.zeros(10**6), list(range(10**6)), lambda: 0]
    assert [digest(each) for each in unknown] == [None] * len(unknown)
