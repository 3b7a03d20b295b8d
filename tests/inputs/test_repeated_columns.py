"""Columns of one name in a table file."""

import pytest

from rlm_kernel.inputs import tables


def test_repeated_names_are_numbered_as_pandas_does(tmp_path):
    pandas = pytest.importorskip("pandas")
    path = tmp_path / "table.csv"
    path.write_text("id,n,n,n.1\nx,1,2,3\n")
    (row,) = tables.read(path, ["id"]).rows
    assert row.cells == pandas.read_csv(path, dtype=str).iloc[0].to_dict()
