"""Files as people save them, and descriptions that stay small."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import command
from loopback import repl
from rlm_kernel import ConfigError, rlm
from rlm_kernel.inputs import files
from rlm_kernel.inputs.fingerprint import fingerprint

TEXT = "name,note\nZoë,“café” – 5 €\nBob,ok\n"  # noqa: RUF001


@pytest.fixture
def read(server):
    server.turn = repl("RETURN(context)")
    return lambda given: rlm("Give it.", given)


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.quick_cases(1)
def test_every_encoding_gives_the_same_text_by_path_or_pipe(read, encoding, ending):
    data = TEXT.replace("\n", ending).encode(encoding)
    Path("data.csv").write_bytes(data)
    assert read(Path("data.csv")) == TEXT
    assert command("rlm", "Give it.", stdin=data).stdout == TEXT


@given(
    st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff")),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_unicode_files_are_never_misread(text, encoding):
    assert files.decode(text.encode(encoding)) == text


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_byte_order_mark_of_either_order_makes_a_file_text(encoding):
    Path("data.csv").write_bytes(f"\ufeff{TEXT}".encode(encoding))
    assert files.read(Path("data.csv")) == TEXT


def test_a_str_is_data_even_if_it_names_a_file(read):
    Path("a.txt").write_text("inside")
    assert read("a.txt") == "a.txt" and "pass Path('a.txt')" in rlm.last.notices[0]


def test_a_folder_is_a_lazy_mapping_without_hidden_files(read):
    for name in ("src/a.py", "src/deep/b.md", "src/.env", "src/.git/config"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(name)
    Path("src/logo.png").write_bytes(b"\x89PNG\0\0")
    folder = read(Path("src"))
    Path("src/a.py").write_text("changed later")
    assert dict(folder) == {
        "a.py": "changed later",
        "deep/b.md": "src/deep/b.md",
        "logo.png": Path("src/logo.png").absolute(),
    }


def test_a_missing_path_is_an_error_before_any_call(read, server):
    with pytest.raises(ConfigError, match=r"nope\.txt"):
        read(Path("nope.txt"))
    assert not server.requests


def test_documents_become_text(read):
    pytest.importorskip("mammoth")
    import zipfile

    import openpyxl
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    book = openpyxl.Workbook()
    book.active.append(["Quarterly", "figures"])
    book.save("a.xlsx")
    figure = Figure()
    figure.text(0.1, 0.5, "Quarterly")
    with rc_context({"pdf.fonttype": 42}):
        figure.savefig("a.pdf")
    with zipfile.ZipFile("a.docx", "w") as document:
        body = "<w:body><w:p><w:r><w:t>Quarterly</w:t></w:r></w:p></w:body>"
        space = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
        document.writestr("word/document.xml", f'<w:document xmlns:w="{space}">{body}</w:document>')
    for name in ("a.xlsx", "a.pdf", "a.docx"):
        assert "Quarterly" in read(Path(name))


def nested(depth):
    value = {}
    for _ in range(depth):
        value = {"inner": value}
    return value


def circular():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize(
    "make",
    [
        lambda: "x" * 100_000_000,
        lambda: list(range(1_000_000)),
        lambda: nested(5000),
        lambda: {"k" * 100_000 + str(n): ["v" * 100_000] * 50 for n in range(8)},
        lambda: (n for n in range(10**12)),
        lambda: 10**5000,
        circular,
    ],
)
def test_the_description_is_bounded(server, make):
    server.script(repl("RETURN(type(context).__name__)"))
    value = make()
    assert rlm("Go.", value) == type(value).__name__
    assert len(server.turns[0].prompt) < 5000
    assert (rlm.last.path / "events.jsonl").stat().st_size < 50_000


def test_a_fingerprint_sees_one_changed_character():
    text = "x" * 3_000_000
    assert fingerprint(text) != fingerprint(text[:2_000_000] + "y" + text[2_000_001:])


def test_a_fingerprint_sees_any_number_of_a_table_and_the_members_of_a_set():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"n": range(300_000)})
    assert fingerprint(frame) != fingerprint(frame.replace(123_457, 0))
    assert fingerprint({"a", "b"}) == fingerprint({"b", "a"}) != fingerprint({"a", "c"})


def test_a_workbook_keeps_its_values(read):
    book = pytest.importorskip("openpyxl").Workbook()
    book.active.append([1234567890.12, "00501", "NA", None, "a, b"])
    book.save("a.xlsx")
    assert read(Path("a.xlsx")) == '1234567890.12,00501,NA,,"a, b"\n'


@pytest.mark.full_size
def test_a_shell_block_reads_piped_input_as_python_does_wherever_the_trace_goes(server):
    server.script(repl("%%bash\nRETURN $(grep -c café $RLM_INPUT)"))
    assert command("rlm", "Go.", "--allow", "shell", stdin=TEXT.encode("utf-16")).stdout == "1\n"
    assert rlm.load(rlm.runs()[0].save("moved")).replay(allow="shell").value == "1"


def test_a_lock_file_or_a_damaged_file_does_not_spoil_a_folder(read):
    pytest.importorskip("openpyxl")
    Path("data").mkdir()
    for name in ("data/~$a.xlsx", "data/b.xlsx", "data/c.txt", "~$d.xlsx"):
        Path(name).write_text("text")
    assert dict(read(Path("data"))) == {"b.xlsx": Path("data/b.xlsx").absolute(), "c.txt": "text"}
    with pytest.raises(ConfigError, match="Cannot read"):
        read(Path("~$d.xlsx"))


def test_swapped_arguments_are_refused_before_any_call(server):
    Path("a.txt").write_text("inside")
    with pytest.raises(ConfigError, match="The data goes second"):
        rlm("data " * 10_000, "How many?")
    assert "there is no question" in command("rlm", "a.txt").stderr and not server.requests


def test_fingerprints_stay_as_stored_traces_have_them():
    pandas = pytest.importorskip("pandas")
    contexts = ("text", [1, {"a": None}], {"b", "a"}, pandas.DataFrame({"n": [1.5], "t": ["x"]}))
    stored = ["fcc4ecc0cae35915", "0bbd686a22a90579", "d7c7a3abd35483b4", "15481d4938307f1d"]
    assert list(map(fingerprint, contexts)) == stored
