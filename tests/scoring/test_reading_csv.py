"""CSV as people save it gives the same rows, or a refusal with the true line."""

import csv
import gzip
import io
import os
import random
import re
from contextlib import closing

import numpy as np
import pytest

import tailrace as tr
from tailrace.core.errors import DataLossError, InvalidArgumentError, ResourceExhaustedError
from tailrace.scoring.blocks import Field
from tailrace.scoring.readers import ReadOptions, list_inputs, open_source
from tailrace.scoring.readers.text import count_lines
from tests.support.read_rows import blocks_in, read, read_all, rows_of
from tests.support.routine_forms import routines_in

FIELDS = [Field("id"), Field("age", tr.int32), Field("pay", tr.float32), Field("home town", tr.string)]
PLAIN = "id,age,pay,home town\n007,34,1250.5,Zürich\n008,1,-0.125,NA\n"
ROWS = [(b"007", 34, 1250.5, "Zürich".encode()), (b"008", 1, -0.125, b"NA")]
SEMICOLONS = PLAIN.replace(",", ";")
BODY = PLAIN.partition("\n")[2]

SAME = {
    "plain": (PLAIN, {}),
    "byte_order_mark": ("\ufeff" + PLAIN, {}),
    "crlf": (PLAIN.replace("\n", "\r\n"), {}),
    "cr": (PLAIN.replace("\n", "\r"), {}),
    "no_last_line_end": (PLAIN.rstrip(), {}),
    "semicolons": (SEMICOLONS, {}),
    "tabs": (PLAIN.replace(",", "\t"), {}),
    "excel_hint": ("sep=:\n" + PLAIN.replace(",", ":"), {}),
    "given_delimiter": (PLAIN.replace(",", "^"), {"delimiter": "^"}),
    "titles": ('Staff, by "age"\nage,all\n,,,\n' + PLAIN, {}),
    "empty_rows": (PLAIN.replace("\n", "\n\n  \n,,,\n"), {}),
    "trailing_delimiters": (PLAIN.replace("\n", ",\n"), {}),
    "trailing_in_header_only": (PLAIN.replace("\n", ",\n", 1), {}),
    "trailing_in_rows_only": (PLAIN.replace(BODY, BODY.replace("\n", ",\n")), {}),
    "spaces": (PLAIN.replace(",", " , "), {}),
    "all_quoted": ("".join(f'"{x}"\n'.replace(",", '", "') for x in PLAIN.splitlines()), {}),
    "joined_files": (PLAIN.replace("008", "\ufeffid,age,pay,home town\r\n008"), {}),
    "totals": (PLAIN + "Total,35,1250.38,\n", {}),
    "negative_in_brackets": (PLAIN.replace("-0.125", "(0.125)"), {}),
    "trailing_minus": (SEMICOLONS.replace("-0.125", "0.125-").replace(".", ","), {}),
    "full_width_digits": (PLAIN.replace("34", "\uff13\uff14"), {}),
    "commented_header": ("# " + PLAIN, {}),
    "header_case": ("ID,Age,PAY,Home_Town\n" + BODY, {}),
    "unwanted_duplicates": (PLAIN.replace("\n", ",x,x\n"), {}),
    "other_spellings": (PLAIN.replace("34", "3.4e1").replace(",1,-", ",TRUE,\N{MINUS SIGN}"), {}),
    "decimal_comma": (SEMICOLONS.replace(".", ","), {}),
    "thousands_point": (SEMICOLONS.replace(".", ",").replace("1250", "1.250"), {"thousands": "."}),
    "thousands_comma": (PLAIN.replace("1250.5", '"1,250.5"'), {"thousands": ","}),
    "thousands_space": (PLAIN.replace("1250", "1\N{NARROW NO-BREAK SPACE}250"), {"thousands": " "}),
    "evident_thousands": (SEMICOLONS.replace(".", ",").replace("1250", "1.250"), {}),
    "evident_comma_in_quotes": (PLAIN.replace("1250.5", '"1 250,5"').replace("-0.125", '"-0,125"'), {}),
    "no_header": (BODY, {"column_names": ("id", "age", "pay", "home town")}),
    "header_line": ("id,age,pay,home town\n" + PLAIN, {"header_line": 2}),
    "utf16": (PLAIN, {"encoding": "utf-16"}),
    "cp1252": (PLAIN, {"encoding": "cp1252"}),
}


@pytest.fixture(autouse=True, params=["python", pytest.param("optimized", marks=pytest.mark.stress)])
def form(request):
    with routines_in(request.param):
        yield


@pytest.fixture
def save(tmp_path):
    def write(text, name="rows.csv"):
        (path := tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return path

    return write


@pytest.mark.parametrize("name", SAME)
def test_other_ways_of_saving_give_the_same_rows(name, save):
    text, options = SAME[name]
    assert read_all(save(text.encode(options.get("encoding", "utf-8"))), FIELDS, **options) == ROWS


@pytest.mark.parametrize("name", ["ROWS.CSV.GZ", "rows.txt", "rows [1]"])
def test_compression_and_format_are_told_by_the_contents(name, save):
    assert read_all(save(gzip.compress(PLAIN.encode()), name), FIELDS) == ROWS


BAD_ROWS = {
    "short": ("9,1,2", "has 3 cells, but the table has 4 columns"),
    "slipped": ("9,1,250,5,", "has 5 cells"),
    "unclosed": ('9,1,2,"Bern', "quote that is n"),
    "text_after_quote": ('9,1,2,"Bern" BE', "--no-quotes"),
    "empty_number": ("9,,2,Bern", "column 'age' in line 3 of .*\n.*no value"),
    "na": ("9,1,N/A,Bern", "column 'pay' .*\n.*no value"),
    "nan_integer": ("9,nan,1,Bern", "no value"),
    "fraction": ("9,1.5,2,Bern", "'1.5' is not a valid int32"),
    "too_large": ("9,2147483648,2,Bern", "not a valid int32"),
    "comma": ('9,1,"1,250",Bern', "'1,250' .*\n.*--thousands"),
    "two_signs": ("9,1,(-2),Bern", "not a valid float32"),
    "superscript": ("9,1,10\N{SUPERSCRIPT TWO},Bern", "not a valid float32"),
    "word": ("9,1,#DIV/0!,Bern", "'#DIV/0!' is not a valid float32"),
    "latin1": ("9,1,2,Z\udcfcrich", "--encoding"),
}


@pytest.mark.parametrize("last", ["NA", '"NA"'])
@pytest.mark.parametrize("name", BAD_ROWS)
def test_a_bad_row_takes_no_other_along(name, last, save):
    line, message = BAD_ROWS[name]
    text = PLAIN.replace("008", f"{line}\n008").replace(",NA\n", f",{last}\n")
    rows, refusals = read(save(text.encode(errors="surrogateescape")), FIELDS)
    assert (rows, list(refusals)) == ({2: ROWS[0], 4: ROWS[1]}, [3])
    assert re.search(message, refusals[3])


BAD_FILES = {
    "no_header": (BODY.encode(), "--no-header"),
    "title_or_header": (b"Report\n\nreview\ngood\n", "--header-line"),
    "fence": (f"```csv\n{PLAIN}```".encode(), "code fence"),
    "duplicate": (PLAIN.replace("\n", ",age\n").encode(), "'age' more than once"),
    "no_column": (PLAIN.replace("pay", "wage").encode(), "no column 'pay'"),
    "utf16": (PLAIN.encode("utf-16"), "--encoding utf-16"),
    "workbook": (b"PK\3\4" + bytes(26) + b"[Content_Types].xml", "save the sheet as CSV"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_names_the_fix(name, save):
    with pytest.raises(InvalidArgumentError, match=BAD_FILES[name][1]):
        read(save(BAD_FILES[name][0]), FIELDS)


def test_text_that_starts_like_zlib_is_text(save):
    assert read_all(save("80,1\n", "rows"), [Field("1", tr.int8)], no_header=True) == [(80,)]


def test_short_rows_come_in_small_blocks(save, monkeypatch):
    monkeypatch.setattr("tailrace.scoring.readers.text.CHUNK_ROWS", 8)
    blocks = list(blocks_in(save("x\n" + "1\n" * 50), [Field("x")]))
    assert [place for block in blocks for place in block.places] == list(range(2, 52))
    assert max(block.rows for block in blocks) <= 8


def test_a_truncated_archive_is_an_error(save):
    with pytest.raises(DataLossError, match="truncated"):
        read(save(gzip.compress(PLAIN.encode())[:-9]), FIELDS)


def test_a_mark_that_may_mean_two_things_is_refused(save):
    fields = [Field("x", tr.float64)]
    for cell in ("1.250", "1,250"):
        rows, refusals = read(save(f"x;y\n{cell};a\n7;b\n"), fields)
        assert rows == {3: (7,)}
        assert "--decimal" in refusals[2]
    assert read_all(save("x;y\n1.250;a\n"), fields, decimal=".") == [(1.25,)]
    assert read_all(save("x;y\n1.250;a\n0.5;b\n"), fields) == [(1.25,), (0.5,)]
    assert list(read(save("x;y\n1.250;a\n0,5;b\n"), fields)[1]) == [2]
    assert list(read(save("x;y\n12,5;a\n0,125;a\n1,2345;b\n"), fields, thousands=",")[1]) == [2, 3, 4]


def test_a_cell_that_happens_to_be_a_name_is_not_the_header(save):
    for text in ("review,label\ngood,a\ntext,b\nbad,c\n", "review\ngood\ntext\nbad\n"):
        entry, options = list_inputs([str(save(text))], ReadOptions())[0], ReadOptions()
        with closing(open_source(entry, options, ["text"])) as source:
            assert next(iter(source.columns)) == "review"


def test_a_single_column_has_whole_lines(save):
    text = 'text\nwell, no\n"a ""b"""\n\n""\n5" nail\n'
    assert read_all(save(text), [Field("text", tr.string)]) == [
        (b"well, no",),
        (b'a "b"',),
        (b"",),
        (b'5" nail',),
    ]


def test_a_key_keeps_its_spaces_unless_the_header_is_padded_too(save):
    fields, body = [Field("b"), Field("b", tr.string)], '1, x \n2, "y" \n'
    assert read_all(save("a,b\n" + body), fields) == [(b" x ", b"x"), (b"y", b"y")]
    assert read_all(save("a, b\n" + body), fields) == [(b"x", b"x"), (b"y", b"y")]


def test_the_header_within_a_cell_is_text(save):
    assert read_all(save('a,b\n1,"x\na,b\ny"\n'), [Field("b")]) == [(b"x\na,b\ny",)]


@pytest.mark.parametrize(
    "value", [[1.0, -2.5, float("inf")], [[1.0, 2.0], [3.0, 4.0]], ["a b", "it's", '\\"é']]
)
def test_lists_as_python_and_numpy_print_them(value, save):
    array, stream = np.array(value), io.StringIO()
    printed = [[value], [array], [list(array) if array.ndim == 1 else value]]
    csv.writer(stream).writerows([["v"], *printed])
    is_text = array.dtype.kind == "U"
    field = Field("v", tr.string if is_text else tr.float32, (None,) * array.ndim)
    assert (
        read_all(save(stream.getvalue()), [field])
        == [([x.encode() for x in value] if is_text else value,)] * 3
    )


def test_a_list_that_is_cut_or_doubtful_is_refused(save):
    cells = ["[1 ... 9]", "[1,5 2,5]", "[1,,2]", "[1 2", "[1] 2", "[1]]", "[1-2]", "[a]"]
    rows, refusals = read(save("v\n" + "\n".join(cells)), [Field("v", tr.float32, (None,))])
    assert not rows and len(refusals) == len(cells)


def test_missing_values_and_shapes(save):
    path = save('a,b,s,v\n1,2,x,"[1, 2]"\n,,,3\n-9,4,?,\n')
    fields = [
        Field("a", tr.uint8, (1,), is_optional=True),
        Field("s", tr.string, (None,), is_optional=True),
        Field("v", tr.int64, (None,), is_optional=True),
        Field("none", tr.float32, (2,), is_optional=True),
    ]
    assert read_all(path, fields, na_values=("-9", "?")) == [
        ([1], [b"x"], [1, 2], None),
        (None, None, [3], None),
        (None, None, None, None),
    ]
    rows, refusals = read(path, [Field("x", tr.float16, (1, 2), parts=("b", "a"))])
    assert (rows, list(refusals)) == ({2: ([[2, 1]],), 4: ([[4, -9]],)}, [3])


@pytest.mark.parametrize("dtype", [tr.float32, tr.float64])
def test_floats_are_those_of_decode_csv(dtype, save):
    texts = ["1.00000017881393432617187499", "1e-46", "-0", "1e39", "0x1p-2", "-Infinity", "NaN", "+.5", "5."]
    rows = read_all(save("x,y\n" + "".join(f"{text},0\n" for text in texts)), [Field("x", dtype)])
    expected = tr.io.decode_csv(texts, [tr.constant([], dtype)])[0].numpy()
    assert np.array(rows, dtype.numpy).tobytes() == expected.tobytes()


@pytest.mark.parametrize("form", ["python", "draft"], indirect=True)
@pytest.mark.parametrize("seed", range(8))
def test_rows_and_lines_do_not_depend_on_where_chunks_end(seed, save):
    chance, stream, expected = random.Random(seed), io.StringIO(), {}
    writer = csv.writer(stream, delimiter=chance.choice(",;\t"), lineterminator="\r\n")
    writer.writerow(["n", "s"])
    for number in range(40):
        text = "".join(chance.choices('a,;"\n\ré', k=chance.randrange(6)))
        expected[len(stream.getvalue().encode().splitlines()) + 1] = (number, text.encode())
        writer.writerow([number, text])
    path, fields = save(stream.getvalue()), [Field("n", tr.int64), Field("s", tr.string)]
    assert read(path, fields) == read(path, fields, max_row_bytes=chance.randrange(20, 60)) == (expected, {})


def test_an_unclosed_quote_holds_no_more_than_the_limit(save):
    rows, refusals = read(save('a,b\n1,"x\n' + "2,y\n" * 30), [Field("a", tr.int64)], max_row_bytes=20)
    assert (list(rows), list(refusals)) == (list(range(3, 33)), [2])
    with pytest.raises(ResourceExhaustedError, match=r"line 3 of .*\n.*limit of 20 bytes"):
        read(save(f"a,b\n1,x\n2,{'y' * 30}\n"), [Field("a", tr.int64)], max_row_bytes=20)


@pytest.mark.parametrize(("first", "second"), [(b"a,b\n1,2\n3", b",4\n"), (b'{"a": 1}\n{"a"', b": 3}\n")])
def test_a_pipe_gives_its_rows_before_it_ends(first, second):
    reading, writing = os.pipe()
    with open(reading, "rb"), open(writing, "wb", buffering=0) as pipe:
        pipe.write(first)
        (entry,) = list_inputs([f"/dev/fd/{reading}"], ReadOptions())
        with closing(open_source(entry, ReadOptions(), ["a"])) as source:
            blocks = source.blocks([Field("a", tr.int64)])
            assert rows_of(next(blocks)) == [(1,)]
            pipe.write(second)
            assert rows_of(next(blocks)) == [(3,)]


def test_lines_are_counted_in_long_text():
    data = bytes(random.Random(0).choices(b"a\r\n", k=9001)) + b"\n"
    assert [count_lines(data[k:]) for k in range(2)] == [len(data[k:].splitlines()) for k in range(2)]


def test_a_row_of_missing_values_keeps_its_place_if_it_can_be_scored_and_has_no_key(save):
    path, optional = save("a,b\n1,2\n,\n\n3,4\n"), Field("a", tr.int64, is_optional=True)
    assert read_all(path, [optional, Field("b", tr.int64, fill=7)]) == [(1, 2), (None, 7), (3, 4)]
    assert read_all(path, [optional, Field("b")]) == [(1, b"2"), (3, b"4")]


def test_a_firm_called_total_is_kept_though_one_of_its_columns_adds_up(save):
    path = save("firm,staff,sales,is_listed\nShell,9,30,1\nAral,2,4,0\nTotal,7,21,1\n")
    assert read_all(path, [Field("firm")]) == [(b"Shell",), (b"Aral",), (b"Total",)]
