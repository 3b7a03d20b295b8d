"""A table as people save it gives an exported module the records of a clean one, or a message. Data is model-written."""

import csv
import io
import json
import subprocess
import sys
import zipfile
from datetime import date, datetime
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loopback import repl
from rlm_kernel import ConfigError, Scripted, rlm
from rlm_kernel.evals import load_tasks
from rlm_kernel.inputs.documents import remarks
from rlm_kernel.run.export.inputs import Form, form_of

pandas = pytest.importorskip("pandas")
TICKETS = pandas.DataFrame({"id": [1], "text": ["a"]})
QUALTRICS = (
    'id,text\nNumber,What should change?\n"{""ImportId"":""id""}","{""ImportId"":""QID2""}"\n1,Queues\n'
)


def read(run_had, file, name="week.csv", **edits):
    """What the module of a run with this context makes of a file, and the notices."""
    if not isinstance(file, Path):
        Path(name).write_bytes(file.encode())
    with remarks.collected() as made:
        form = Form(**form_of(run_had, from_files=False) | edits)
        context = form.read(file if isinstance(file, Path) else Path(name))
    return context, " ".join(made.take())


def cells(frame):
    return frame.astype(object).where(frame.notna(), None).values.tolist()


def workbook(**sheets):
    book = pytest.importorskip("openpyxl").Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save("week.xlsx")
    return Path("week.xlsx")


@pytest.mark.parametrize(
    ("file", "texts"),
    [
        ("id,text\n1,Refund,\n2,Crash,\n", ["Refund", "Crash"]),
        ('id\ttext\n1\t"Best\n2\tThe 15" one\n', ['"Best', 'The 15" one']),
        ('id\ttext\n1\t"Best\n2\tOnly 15"\n', ['"Best', 'Only 15"']),
        ('id\ttext\n1\t"Two\nlines"\n2\t"A ""b"""\n', ["Two\nlines", 'A "b"']),
        ("Ticket report,\n\nid,text\n1,a\n,\n2,b\n", ["a", "b"]),
        ("sep=;\n ID ;Text\n1;a, b, c\n2;b\n", ["a, b, c", "b"]),
        ('id, text\n1, "a, b"\n2, b\n', ["a, b", "b"]),
        ("id,text\n1, a\n\ufeffid,text\n2,b\n", [" a", "b"]),
        ("text,note,id\nNA,,1\nNone,,2", ["NA", "None"]),
        (QUALTRICS + "2,b\n", ["Queues", "b"]),
        ("id,text\n1," + "x" * 200_000 + "\n2,007\n", ["x" * 200_000, "007"]),
        ('{"ID": 1, "text": "a"}\n{"id": "2", "text": 7}\n', ["a", "7"]),
    ],
    ids=lambda each: each[:25] if isinstance(each, str) else "",
)
def test_a_file_as_people_save_it_gives_the_records_of_a_clean_one(file, texts):
    assert cells(read(TICKETS, file)[0]) == [[1, texts[0]], [2, texts[1]]]
    assert read([{"id": "1", "text": "a"}], file)[0] == [{"id": f"{n}", "text": texts[n - 1]} for n in (1, 2)]


@pytest.mark.parametrize(
    ("file", "said"),
    [
        ("id,text\n1,Hello, world\n", "line 2 has 3 cells and the header has 2"),
        ("id,text,\n1,Hello, world\n", "line 2 has 3 cells"),
        ("id,text,note\n1,a,\n2,Hello, world,\n", "line 3 has 4 cells"),
        ('id,text\n1,"Best\n2,The 15" one\n', "line 2: its quotes do not pair up"),
        ("id,text\n1,a\nMade on Monday\n", "line 3 has one cell"),
        ("id,text,Text\n1,a,b\n", "more than one column is called 'text'"),
        ("id,body\n1,a\n", "lacks text"),
        ('{"id": 1}', "no column 'text'"),
        ('[{"id": 1, "text": "a"},', "cut off"),
        ("id,text\n1,4\nTotal,4\n", "line 3: it looks like a total"),
        ("id,text\n1.250,a\n950,b\n", "line 2: '1.250' in the column 'id' may be 1.250 or 1250"),
        ("id;text\n1,250;a\n", "may be 1250 or 1.250"),
        ("id,text\n1.87654E+18,a\n", "all the digits"),
        ("id,text\n1,a\n$5,b\n", r"line 3: the column 'id' must hold numbers, and has '\$5'"),
    ],
)
def test_a_file_whose_meaning_is_unsure_is_refused_with_the_cause(file, said):
    with pytest.raises(ConfigError, match=said):
        read(TICKETS, file)


@pytest.mark.parametrize(
    ("file", "said"),
    [("id,text,note\n1,a\n", "missing on line 2"), ('id,text\n1,"Best\n2,Only 15"\n', "join lines 2 to 3")],
)
def test_valid_csv_that_may_be_a_slip_is_pointed_out(file, said):
    assert said in read(TICKETS, file)[1]


@pytest.mark.parametrize(
    ("kind", "written", "values"),
    [
        ("integer", ["1876543210987654321", ""], [1876543210987654321, None]),
        ("integer", [str(10**25), "1"], [10**25, 1]),
        ("integer", ["1.250", "1.000.000"], [1250, 10**6]),
        ("integer, decimal comma", ["1.250", "950"], [1250, 950]),
        ("integer", ["1,250", "3.0"], [1250, 3]),
        ("integer", ["2.5", "N/A"], [2.5, None]),
        ("number", ["1.250", "0.5", "1e3"], [1.25, 0.5, 1000]),
        ("number, gaps, missing -99", ["30", "-99"], [30, None]),
        ("number, gaps", ["99", ""], [99, None]),
        ("other", ["NA", "None"], ["NA", "None"]),
        ("day, year first", ["25-03-15"], [date(2025, 3, 15)]),
        ("date", ["2025-03-04 10:00:00 GMT+0100"], [pandas.Timestamp("2025-03-04T09:00Z")]),
        ("number", ["1,250", "\u22121 000,5"], [1.25, -1000.5]),
        ("integer", ["1\u202f250,500"], [1250.5]),
        ("boolean", ["TRUE", "no", ""], [True, False, None]),
        ("other", ["Parking", ""], ["Parking", None]),
        ("other", ["007", "1"], ["007", "1"]),
        ("other", ["7", "1.5"], [7, 1.5]),
        ("day", ["01.02.2025", "31.12.2025", ""], [date(2025, 2, 1), date(2025, 12, 31), None]),
        ("day", ["01/02/2025", "12/31/2025"], [date(2025, 1, 2), date(2025, 12, 31)]),
        ("day", ["1/2/25", "12/31/25"], [date(2025, 1, 2), date(2025, 12, 31)]),
        ("day, day first", ["01/02/2025"], [date(2025, 2, 1)]),
        ("day", ["1 Feb 2025"], [date(2025, 2, 1)]),
        ("day, in Europe/Oslo", ["2025-03-01T23:30Z"], [date(2025, 3, 2)]),
        ("date", ["2025-03-01 10:30", "2025-03-02"], [datetime(2025, 3, 1, 10, 30), datetime(2025, 3, 2)]),
        (
            "date",
            ["2025-03-29T10:00+01:00", "2025-03-31T10:00+02:00"],
            [pandas.Timestamp("2025-03-29T09:00Z"), pandas.Timestamp("2025-03-31T08:00Z")],
        ),
    ],
)
def test_a_cell_is_read_as_the_kind_of_its_column(kind, written, values):
    file = "n\tx\n" + "".join(f"1\t{cell}\n" for cell in written)
    assert cells(read(TICKETS, file, columns={"x": kind})[0]) == [[value] for value in values]


@pytest.mark.parametrize(
    "written",
    [
        ["01/02/2025"],
        ["1/2/25"],
        ["25-03-15"],
        ["31/12/2025", "12/31/2025"],
        ["31/12/25", "12/31/25"],
        ["1 March"],
        ["45000"],
        ["today"],
    ],
)
def test_a_date_is_never_guessed(written):
    with pytest.raises(ConfigError, match=r"line \d: .*column 'x'"):
        read(TICKETS, "\n".join(["x", *written]), columns={"x": "date"})


def test_one_column_keeps_every_answer_whole():
    got, _ = read(
        pandas.Series(["Queues"], name="Why, if at all?"), "Why, if at all?\nNone\nN/A\nCold, dear\n"
    )
    assert got.tolist() == ["None", "N/A", "Cold, dear"]


def test_commas_in_a_question_do_not_make_the_delimiter():
    run_had = pandas.DataFrame({"id": [1], "What, if anything, else?": ["a"]})
    assert cells(read(run_had, "id\tWhat, if anything, else?\n1\tQueues\n")[0]) == [[1, "Queues"]]


def test_a_column_that_was_empty_in_the_run_may_hold_anything():
    run_had = pandas.read_csv(io.StringIO("text,other\nLate,\n"))
    assert cells(read(run_had, "text,other\nSlow,Parking\n")[0]) == [["Slow", "Parking"]]


@pytest.mark.parametrize(
    ("file", "how"),
    [
        ("id,country,x\n1,,0.30000000000000004\n2,Chad,\n", {}),
        ("id,country\n1,NA\n2,\n", {"keep_default_na": False}),
        ("id,country\n1,NA\n2,\n", {"keep_default_na": False, "na_values": [""]}),
        ('id,text\r\n1,"a\r\nb"\r\n2, c\r\n', {}),
        ("id, text\n1, a\n", {}),
        ("id,other\n1,\n", {}),
        (",n\nOslo,1\nRome,2\n", {"index_col": 0}),
        (",n\n5,1\n9,2\n", {"index_col": 0}),
        ('answer\na\n""\nb\n', {}),
        ("shop,currency,n\nOslo,EUR,10\nRome,EUR,20\nTotal,EUR,30\n", {}),
        (",a,a,A\n0,1,2,True\n", {}),
        ("id,x\nb,19.99\n", {"index_col": "id", "dtype": {"x": "float32"}}),
        ("at,x\n2025-03-01T10:00:00+01:00,1\n", {"parse_dates": ["at"]}),
        ("at,x\n2025-03-01T10:00:00Z,1\n", {"parse_dates": ["at"]}),
        ("at,x\n31/12/2025,1\n", {"parse_dates": ["at"], "dayfirst": True}),
        ("a;b\n2.400,5;1\n", {"sep": ";", "decimal": ",", "thousands": "."}),
        ("shop,sum\nOslo,4\nTotal,4\n", {}),
        (QUALTRICS, {}),
    ],
)
def test_the_runs_own_file_gives_the_runs_records(file, how):
    run_had = pandas.read_csv(io.StringIO(file, newline=""), **how)
    pandas.testing.assert_frame_equal(read(run_had, file)[0], run_had, check_exact=True)


def test_parquet_gives_the_runs_records():
    pytest.importorskip("pyarrow")
    times = pandas.to_datetime(["2025-03-29 10:00", "2025-03-31 10:00"]).tz_localize("Europe/Oslo")
    run_had = pandas.DataFrame({"text": ["NA", None], "at": times, "x": [0.1 + 0.2, None]}).rename_axis("id")
    run_had.to_parquet("week.parquet")
    pandas.testing.assert_frame_equal(read(run_had, Path("week.parquet"))[0], run_had, check_exact=True)


def test_a_workbook_keeps_its_values():
    run_had = pandas.DataFrame({"text": ["a"], "urgent": [True], "day": [datetime(2025, 1, 1)]})
    day = datetime(2025, 2, 1)
    rows = [["Report"], ["text", "urgent", "day", "unused"], ["a_x000D_\nb", True, day, "=1"], [], [7, False]]
    got, said = read(run_had, workbook(Notes=[["Read me"]], Data=rows))
    assert cells(got) == [["a\nb", True, day], ["7", False, None]] and got.urgent.dtype == bool
    assert "not ['Notes']" in said


@pytest.mark.parametrize(
    ("cell", "said"), [("=1+1", "formula with no stored value"), ("#DIV/0!", "the error #DIV")]
)
def test_a_cell_of_a_workbook_that_has_no_value_is_named(cell, said):
    with pytest.raises(ConfigError, match=f"sheet 'Data', row 2: its 'id' is .*{said}"):
        read(TICKETS, workbook(Data=[["id", "text"], [cell, "a"]]))


def test_a_total_is_refused_even_if_its_formula_is_in_a_column_that_is_not_used():
    with pytest.raises(ConfigError, match="row 3: it looks like a total"):
        read(TICKETS.text, workbook(Data=[["text", "n"], ["a", 1], ["Total", "=SUM(B2)"]]))


def test_a_word_for_a_gap_is_refused_if_the_run_may_have_read_it_so():
    run_had, file = pandas.DataFrame({"id": [1, 2], "country": ["NO", None]}), "id,country\n1,NA\n"
    with pytest.raises(ConfigError, match='"literal" or "text, missing NA"'):
        read(run_had, file)
    assert cells(read(run_had, file, columns={"country": "literal"})[0]) == [["NA"]]
    assert cells(read(run_had, file, columns={"country": "text, missing NA"})[0]) == [[None]]


@pytest.mark.parametrize(
    ("run_had", "name", "file", "said"),
    [
        (["a", "b"], "w.json", '{"tickets": ["a", "b"]}', "has a dict"),
        ([{"id": 1}], "w.json", '{"data": [{"id": 1}]}', "has a dict"),
        ({"a": 1}, "w.json", '{"data": {"a": 1}}', "2 deep"),
        (["a"], "w.jsonl", '{"text": "a"}', "2 deep"),
        (["a\nb", "c"], "w.txt", "a\nb\n\nc", "Save the data as JSON"),
        (pandas.Series([30, None], name="n"), "w.csv", "n\n30\n-99\n", "missing -99"),
        (
            pandas.Series([2400, None, 950], name="n"),
            "w.tsv",
            "id\tn\n1\t2.400\n2\t\n3\t950",
            "2.400 or 2400",
        ),
        (pandas.Series([1], ["Oslo"], name="n"), "w.csv", "town,n\nOslo,1\n", "lacks Unnamed: 0"),
        (pandas.Series(pandas.to_timedelta(["1h"]), name="n"), "w.csv", "n\n01:00:00\n", "'duration'"),
    ],
)
def test_a_file_that_the_run_read_in_its_own_way_is_refused(run_had, name, file, said):
    with pytest.raises(ConfigError, match=said):
        read(run_had, file, name)


@pytest.mark.parametrize("data", [["a\nb", ""], [{"id": 1}], [{"a": "1"}, {"b": "2"}], {"a": [1]}, 5])
def test_json_of_the_runs_shape_is_read(data):
    assert read(data, json.dumps(data), "w.json")[0] == data


SALES = pandas.DataFrame({"town": ["a"], "currency": ["a"], "n": [1]})


@pytest.mark.parametrize(
    "rest",
    [
        "Total,EUR,30",
        "Total (2 items),,30",
        "Oslo Total,EUR,30\nBern,EUR,4",
        "Gesamtergebnis,,30",
        ",,30",
        "Bern,EUR,0.5\nKokku,EUR,30.5",
    ],
)
def test_a_row_that_adds_up_those_above_is_refused(rest):
    with pytest.raises(ConfigError, match="looks like a total"):
        read(SALES, f"town,currency,n\nOslo,EUR,10\nRome,EUR,20\n{rest}\n")


@pytest.mark.parametrize("last", ["Bern,EUR,30", "Total,EUR,7", "Average,,7", "Bern,,31"])
def test_a_record_that_only_resembles_a_total_is_read(last):
    assert len(read(SALES, f"town,currency,n\nOslo,EUR,10\nRome,EUR,20\n{last}\n")[0]) == 3


def test_an_excel_date_is_a_tasks_answer_as_it_is_in_csv():
    book = workbook(Tasks=[["query", "context", "answer"], ["When?", "c", date(2025, 3, 1)]])
    assert load_tasks(book)[0].answer == "2025-03-01"


def test_an_empty_answer_in_a_sheet_of_one_column_is_a_record():
    got, _ = read(TICKETS.text, workbook(Data=[["text"], ["a"], [], ["b"]]))
    assert got.isna().tolist() == [False, True, False]


def test_a_workbook_is_read_whatever_its_main_part_is_called():
    with (
        zipfile.ZipFile(workbook(Data=[["id", "text"], [1, "a"]])) as old,
        zipfile.ZipFile("b.xlsx", "w") as new,
    ):
        for name in old.namelist():
            new.writestr(
                name.replace("workbook.xml", "b.xml"), old.read(name).replace(b"workbook.xml", b"b.xml")
            )
    assert cells(read(TICKETS, Path("b.xlsx"))[0]) == [[1, "a"]]


def test_of_several_sheets_with_the_table_one_must_be_named():
    book = workbook(Jan=[["id", "text"], [1, "a"]], Feb=[["id", "text"], [2, "b"]])
    with pytest.raises(ConfigError, match=r"several sheets: \['Jan', 'Feb'\]"):
        read(TICKETS, book)
    assert cells(read(TICKETS, book, sheet="Feb")[0]) == [[2, "b"]]


@pytest.mark.parametrize("file", ["Report,\nid,text\n1,a\n", "id\ttext\n1\ta\n", "id; text\n1; a\n"])
def test_rows_are_read_for_a_module_that_names_no_columns(file):
    assert read([{"id": "1"}], file, columns={})[0] == [{"id": "1", "text": "a"}]


def test_the_command_gives_a_run_that_had_a_total_row_its_total_row():
    Path("week.csv").write_text("country,n\nNA,4\nTotal,4\n")
    count = "context.country.iloc[:-1].tolist()"
    root = Scripted([repl(f"RETURN({count})"), repl(f"def answer(context):\n    return {count}")])
    run_had = pandas.DataFrame({"country": ["NO", "Total"], "n": [1, 1]})
    rlm.run("Which?", run_had, model=root).export("weekly.py", model=root)
    done = subprocess.run([sys.executable, "weekly.py", "week.csv"], capture_output=True, text=True)
    assert json.loads(done.stdout or "0") == ["NA"], done.stderr


TEXT = st.text("ab ,;\t|\"'\né€=1", max_size=12).map("x{}".format) | st.sampled_from(
    ["NA", "None", "007", '"']
)
ROWS = st.lists(st.tuples(st.integers(-(2**62), 2**62) | st.none(), TEXT, st.booleans()), max_size=5)


@settings(max_examples=200, derandomize=True)
@given(ROWS, st.randoms(use_true_random=True))
def test_a_table_written_in_any_dialect_gives_the_same_records(tmp_path_factory, rows, random):
    pick, order = random.choice, random.sample(range(3), 3)
    delimiter, ending, trailing = pick(",;\t|"), pick(["\n", "\r\n", "\r"]), pick([[], [""]])
    spell = pick([str, str.upper, "{} ".format])
    writer = csv.writer(
        text := io.StringIO(),
        delimiter=delimiter,
        lineterminator="\n",
        quoting=pick([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
    )
    writer.writerows(pick([[], [["Report, week 2"], []], [["Report", "", ""]]]))
    writer.writerow([spell(["n", "text", "ok"][at]) for at in order] + pick([[], trailing]))
    for row in rows:
        writer.writerows([*pick([[], [[]], [["", "", ""]]]), [row[at] for at in order] + trailing])
    path = tmp_path_factory.mktemp("table") / pick(["t.csv", "t.tsv", "t.txt"])
    path.write_bytes(
        text.getvalue().replace("\n", ending).encode(pick(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))
    )
    got, _ = read(pandas.DataFrame({"n": [1], "text": ["a"], "ok": [True]}), path)
    assert cells(got) == list(map(list, rows))
