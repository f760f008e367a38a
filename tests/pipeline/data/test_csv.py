import numpy as np
import pytest

from pipeline import JobRefused
from pipeline.data.sources import csv_files
from tests.support.feeding import encode, feed, tensor

SAME = {
    "plain": "id,a,b,label\n007,1.5,-2,0\n008,1234.25,4,1\n",
    "windows": "\ufeffid,a,b,label\r\n007,1.5,-2,0\r\n008,1234.25,4,1",
    "old mac": "id,a,b,label\r007,1.5,-2,0\r008,1234.25,4,1\r",
    "decimal commas": "id;a;b;label\n007;1,5;-2;0\n008;1.234,25;4;1\n",
    "quoted": '"id","a","b","label"\n"007","1.5","\u22122","0"\n"008","1,234.25","4","1"\n',
    "tabs and spaces": "id \ta\tb\tlabel\n007\t 1.5\t-2 \t0\n008\t1.23425E+03\t4\t1\n",
    "blank lines": "\n\nid,a,b,label\n\n007,1.5,-2,0\n,,,\n008,1234.25,4,1\n\n\n",
    "title": 'Run 7, "final"; March;;;\n;;;\nid;a;b;label\n007;1,5;-2;0\n008;1234,25;4;1\n',
    "wide title": "# Run 7, final, on the device, in March, twice\nid,a,b,label\n007,1.5,-2,0\n008,1234.25,4,1\n",
    "groups above": "Key,Sensor,Sensor,Truth\nid,a,b,label\n007,1.5,-2,0\n008,1234.25,4,1\n",
    "hint": "sep=;\nid;a;b;label\n007;1.5;-2;0\n008;1234.25;4;1\n",
    "empty last columns": "id,a,b,label,,\n007,1.5,-2,0,,\n008,1234.25,4,1,,\n",
    "pandas index": ",id,0,1,label\n0,007,1.5,-2,0\n1,008,1234.25,4,1\n",
    "note over two lines": 'id,a,b,label,"my\nnote"\n007,1.5,-2,0,"x,\ny"\n008,1234.25,4,1,\n',
}


@pytest.fixture
def read(model, tmp_path):
    def read(text, **keys):
        (tmp_path / "d.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return feed(model(x=tensor((1, 2))), tmp_path / "d.csv", **keys)

    return read


@pytest.mark.parametrize("form", SAME)
def test_a_table_as_spreadsheets_save_it(read, form):
    fed = read(SAME[form], keep="id", label="label")
    assert (fed.x.tolist(), fed.errors) == ([[1.5, -2], [1234.25, 4]], {})
    assert (fed.column("id"), fed.column("label")) == (["007", "008"], [0, 1])


def test_a_bad_line_costs_its_row_and_is_named(read):
    fed = read("Title\nid,a,b\np,1,2\n\nq,#DIV/0!,2\nr,1\ns,1,2,3\nt,,2\nu,3,4\nv,5,6\nTotal,9,12\n")
    assert fed.x.tolist() == [[1, 2], [3, 4], [5, 6]]
    assert {fed.dataset.source_of(row): reason for row, reason in fed.errors.items()} == {
        "d.csv, line 5": "column 'a' has '#DIV/0!', which is no number",
        "d.csv, line 6": "it has 2 cells, but there are 3 columns",
        "d.csv, line 7": "it has 4 cells, but there are 3 columns",
        "d.csv, line 8": "column 'a' is null",
        "d.csv, line 11": "it starts with 'Total', so it looks like a spreadsheet's totals and not like a sample",
    }


@pytest.mark.parametrize(
    ("text", "message", "keys", "expected"),
    [
        ("a;b\n1,234;2\n", "line 2 has 1,234, where the mark", {"csv_decimal": "comma"}, [[1.234, 2]]),
        ("a;b\n1.234;2\n", "line 2 has 1.234, where the mark", {"csv_decimal": "comma"}, [[1234, 2]]),
        ("a;b\n1.5;2\n2,5;2\n", "line 2 has 1.5 and line 3 has 2,5", {"csv_decimal": "point"}, [[1.5, 2]]),
        ("0,1\n5,6\n", "line 1 could be a header or a row", {"csv_header": True}, [[5, 6]]),
        ("0,1\n5,6\n", "--no-csv-header", {"csv_header": False}, [[0, 1], [5, 6]]),
        ("7,n/a\n5,6\n", "line 1 could be a header or a row", {"csv_header": False}, [[5, 6]]),
    ],
)
def test_what_could_be_read_in_two_ways_needs_an_option(read, text, message, keys, expected):
    with pytest.raises(JobRefused, match=message):
        read(text)
    assert np.array_equal(read(text, **keys).x, np.float32(expected))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\né,1\n".encode("cp1252"), "not UTF-8 text"),
        ('a,b\n1,2\n"3,4\n5,6\n', "line 3: .* stray quote"),
        ("a,a\n1,2\n", "several columns named 'a'"),
        ("a,b\n", "the data set is empty"),
        ("\n\n", "the data set is empty"),
        ("file,label\ngone.png,cat\n", "column 'file' names files such as 'gone.png', which are not in"),
    ],
)
def test_refusals(read, text, message):
    with pytest.raises(JobRefused, match=message):
        read(text)


def test_any_row_can_be_sought_and_types_come_from_the_whole_file(read, monkeypatch):
    monkeypatch.setattr(csv_files, "_BLOCK_ROWS", 4)
    dataset = read("\ufeffnote,a,b\r\n" + "".join(f'"é\r\n",{row},0\r\n\r\n' for row in range(29)) + "z,29,0.5").dataset
    assert dataset.seams() == [*range(0, 30, 4), 30]
    for start in (17, 3, 28, 8):
        assert next(dataset.read(start, 30, ["a"], 2))["a"].to_pylist() == [start, start + 1]
    assert next(dataset.read(29, 30, ["b"], 1))["b"].to_pylist() == [0.5]


def test_image_paths_are_relative_to_the_file(model, tmp_path):
    (tmp_path / "pictures").mkdir()
    (tmp_path / "pictures/é 1.png").write_bytes(encode(np.full((2, 2), 9, np.uint8)))
    (tmp_path / "d.csv").write_text("file;label\npictures/gone.png;cat\npictures\\é 1.png;dog\n", "utf-8")
    fed = feed(model(x=tensor((1, 2, 2))), tmp_path / "d.csv", label="label")
    assert fed.x.tolist() == [[[9, 9], [9, 9]]]
    assert fed.errors == {0: "the file pictures/gone.png in column 'file' is missing or unreadable"}
    before = fed.dataset.identity()
    (tmp_path / "pictures/é 1.png").write_bytes(encode(np.full((2, 2), 8, np.uint8)))
    assert fed.dataset.identity() != before


@pytest.mark.parametrize(
    ("text", "bad_line"), [("7\n1.5,2\n3,4\n", 1), ("a,b\n1.5,2\n3,4,5\n3,4\n", 3), ("a,b\n3,4,5\n1.5,2\n3,4\n", 2)]
)
def test_a_line_of_another_width_is_a_bad_row_wherever_it_is(read, text, bad_line):
    fed = read(text)
    assert fed.x.tolist() == [[1.5, 2], [3, 4]]
    assert list(map(fed.dataset.source_of, fed.errors)) == [f"d.csv, line {bad_line}"]


def test_the_header_is_the_line_that_is_as_wide_as_the_rows(read):
    assert read("Run 7, final, in March\na,b\n1,2\n").dataset.schema.names == ["a", "b"]
    assert read("a,b\n1,2\n3,4,5\n").dataset.schema.names == ["a", "b"]


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize(("opened", "closed"), [(1, 501), (300, 301), (3, 40), (150, 599)])
@pytest.mark.parametrize(("opening", "closing"), [('"p,1,2', 'p",1,2'), ('p,"1,2', 'p,1",2'), ('"p,1,2', 'p,1,2"')])
def test_rows_that_two_stray_quotes_merge_are_refused(read, end, opened, closed, opening, closing):
    lines = ["id,a,b", *["p,1,2"] * 599]
    lines[opened], lines[closed] = opening, closing
    with pytest.raises(JobRefused, match=f"a quote on line {opened + 1} is closed only on line {closed + 1}"):
        read(end.join(lines))


def test_a_stray_quote_in_the_header_costs_no_row(read):
    assert len(read('"id,a,b\n' + "p,1,2\n" * 9 + 'p",1,2\n' * 2).x) == 11


def test_prose_may_have_commas_on_each_of_its_lines(read):
    poem = "\n".join(["so, so, so"] * 9)
    fed = read(f'text,a,b\n"{poem}",1,2\n5" tall,3,4\n', keep="text")
    assert (fed.x.tolist(), fed.column("text")) == ([[1, 2], [3, 4]], [poem, '5" tall'])
