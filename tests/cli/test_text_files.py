"""CSV, TSV, JSON and xlsx files as people and their tools save them."""

import csv
import io
import json
import zipfile
from decimal import Decimal
from xml.sax.saxutils import escape

import pytest

# Types are guessed from a file's first MiB, which these rows outlast.
EARLY_ROWS = 600
PAD = "x" * 2000


@pytest.fixture
def saved(tmp_path):
    """Writes a file, and gives the call that reads it."""

    def save(contents, options="", name="t.csv"):
        (tmp_path / name).write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return f"file('{tmp_path / name}'{options and ', '}{options})"

    return save


def table(lake, call):
    """The names, then the rows, with every digit of each number."""
    rows = json.loads(lake.run("query", "--format", "json", f"FROM {call}").stdout, parse_float=Decimal)
    return [list(rows[0]), *(list(row.values()) for row in rows)]


def types(lake, call):
    return [row[1] for row in lake.rows(f"DESCRIBE FROM {call}")]


def cases(**named):
    return [pytest.param(*case, id=name) for name, case in named.items()]


PEOPLE = [["id", "name", "price"], [1, "Zoë Müller", 1.5], [2, "Café", 2.25]]
PLAIN = "id,name,price\n1,Zoë Müller,1.5\n2,Café,2.25\n"
SPELLINGS = {
    "plain": PLAIN,
    "no last line break": PLAIN.strip(),
    "crlf": PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "tabs": PLAIN.replace(",", "\t"),
    "pipes": PLAIN.replace(",", "|"),
    "spaced": PLAIN.replace(",", ", "),
    "decimal commas": PLAIN.replace(",", ";").replace(".", ","),
    "stated delimiter": "sep=;\n" + PLAIN.replace(",", ";"),
    "all quoted": '"id","name","price"\n"1","Zoë Müller","1.5"\n"2","Café","2.25"\n',
    "trailing delimiters": PLAIN.replace("\n", ",\n"),
    "empty rows": "\n" + PLAIN.replace("\n", "\n\n,,\n"),
    "titles": "Sales report\nMade on 2025-01-02\n\n" + PLAIN,
    "a comma in the title": "Sales, by shop\n\n" + PLAIN.replace(",", ";").replace(".", ","),
    "padded titles": "Sales report,,\n,,\n" + PLAIN,
    "titles of two cells": "Sales report,,\nMade by,Ann,\n" + PLAIN,
    "comments": "# Sales\n# by day, shop, and item\n" + PLAIN,
    "bom": PLAIN.encode("utf-8-sig"),
    "utf-16le": ("\ufeff" + PLAIN).encode("utf-16-le"),
    "utf-16be": ("\ufeff" + PLAIN).encode("utf-16-be"),
    "windows-1252": PLAIN.encode("cp1252"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_one_table_however_it_is_saved(lake, saved, spelling):
    assert table(lake, saved(SPELLINGS[spelling])) == PEOPLE


def test_skipped_titles_are_announced(lake, saved):
    assert "Skipped 2 lines above" in lake.run("query", f"FROM {saved(SPELLINGS['titles'])}").stderr


@pytest.mark.parametrize("word", ["£5", "naïve", "€5 “net”"])
def test_windows_1252_with_few_accents(lake, saved, word):
    assert table(lake, saved(f"a,b\n1,{word}\n".encode("cp1252")))[1] == [1, word]


@pytest.mark.parametrize(
    ("text", "expected"),
    cases(
        no_header=("1,x\n2,y\n", [["column0", "column1"], [1, "x"], [2, "y"]]),
        no_header_and_decimal_commas=("A;1,50\nB;2,25\n", [["column0", "column1"], ["A", 1.5], ["B", 2.25]]),
        no_header_after_sep=("sep=;\n1;2\n3;4\n", [["column0", "column1"], [1, 2], [3, 4]]),
        twice_or_missing=("a,a,,b\n1,2,3,4\n", [["a", "a_1", "column2", "b"], [1, 2, 3, 4]]),
        all_text=("name,city\nAnn,Rome\n", [["name", "city"], ["Ann", "Rome"]]),
        years=("id,2024,2025\na,1,2\n", [["id", "2024", "2025"], ["a", 1, 2]]),
        dates=("id,2024-01-01,2024-02-01\na,1,2\n", [["id", "2024-01-01", "2024-02-01"], ["a", 1, 2]]),
        one_column_of_decimal_commas=("p\n1,50\n2,25\n", [["p"], [1.5], [2.25]]),
        one_column_with_a_null=("a\n1\n\n2\n", [["a"], [1], [None], [2]]),
        quoted_line_break=('a,b\n1,"x\n2,y"\n', [["a", "b"], [1, "x\n2,y"]]),
        quotes=('a,b\n"say ""hi""",5" nail\n', [["a", "b"], ['say "hi"', '5" nail']]),
        backslash_quotes=('a,b\n1,"say \\"hi\\""\n', [["a", "b"], [1, 'say "hi"']]),
        last_backslash=('a,b\n1,"C:\\dir\\"\n', [["a", "b"], [1, "C:\\dir\\"]]),
        unquoted_tabs=('a\tb\n1\t"hi" she said\n', [["a", "b"], [1, '"hi" she said']]),
        null_and_empty=('a,b\n1,\n2,""\n3,\\N\n4,NA\n', [["a", "b"], [1, None], [2, ""], [3, None], [4, "NA"]]),
    ),
)
def test_layout(lake, saved, text, expected):
    assert table(lake, saved(text)) == expected


def test_an_exported_row_of_nulls_is_not_lost_unannounced(lake, saved):
    written = lake.run("query", "--format", "csv", "VALUES (1, 2), (NULL, NULL), (3, 4)").stdout
    done = lake.run("query", "--format", "json", f"FROM {saved(written)}")
    assert len(json.loads(done.stdout)) == 3 or "empty" in done.stderr


@pytest.mark.parametrize(
    ("cells", "expected"),
    cases(
        leading_zeros=(["00123", "0123", "5"], None),
        phone_numbers=(["+4915112345678", "+4915112345679"], None),
        addresses=(["192.168.100.200", "10.100.100.100"], None),
        words=(["1", "about 2"], None),
        long_ids=([str(2**64 - 1), str(2**64 - 2)], [2**64 - 1, 2**64 - 2]),
        long_id_and_fraction=(["1.5", str(2**53 + 1)], [1.5, 2**53 + 1]),
        many_digits=(["0.1234567890123456789"], [Decimal("0.1234567890123456789")]),
        null_markers=(["1", "NA", "n/a", "-", "NULL"], [1, None, None, None, None]),
        thousands=(["1,234.5", "12,345,678"], [1234.5, 12345678]),
        european_thousands=(["1.234,5", "1 000", "−2"], [1234.5, 1000, -2]),
        booleans=(["TRUE", "false"], [True, False]),
        day_first=(["01/02/2024", "13/02/2024"], ["2024-02-01", "2024-02-13"]),
        month_first=(["01/02/2024", "2/13/2024"], ["2024-01-02", "2024-02-13"]),
        both_orders=(["13/02/2024", "02/13/2024"], None),
        dots=(["31.12.2025"], ["2025-12-31"]),
        month_names=(["Mar 4, 2025", "December 31, 2025"], ["2025-03-04", "2025-12-31"]),
        twelve_hours=(["12/31/2025 1:05 PM", "1/1/2026 12:00 AM"], ["2025-12-31T13:05:00", "2026-01-01T00:00:00"]),
        far_times=(["9999-12-31 23:59:59", "0001-01-01"], ["9999-12-31T23:59:59", "0001-01-01T00:00:00"]),
        no_such_day=(["2025-02-30", "2025-01-01"], None),
        with_and_without_offset=(["2025-01-01 10:00:00+02", "2025-01-01 10:00:00"], None),
    ),
)
def test_values(lake, saved, cells, expected):
    """Without an expected value, the cells stay text."""
    text = "k,v\n" + "".join(f'x,"{cell}"\n' for cell in cells)
    assert [row[1] for row in table(lake, saved(text))[1:]] == (expected or cells)


def test_an_exponent_beside_a_long_id_is_readable_and_exact(lake, saved):
    values = table(lake, saved(f"v\n1e3\n{2**53 + 1}\n"))[1:]
    assert [Decimal(value) for [value] in values] == [1000, 2**53 + 1]


def test_doubles_as_python_prints_them(lake, saved):
    values = [1e-07, 945059149626170.2, 0.1 + 0.2]
    assert lake.column("FROM " + saved("v\n" + "".join(f"{value}\n" for value in values))) == values


def test_inferred_types(lake, saved):
    call = saved("a,b,c,d,e,f,g,h\n1,1.5,true,2025-01-02,2025-01-02 03:04,2025-01-02T03:04:05Z,03:04:05,x\n")
    assert types(lake, call) == ["long", "double", "boolean", "date", "timestamp", "timestamptz", "time", "string"]


@pytest.mark.parametrize(
    ("cell", "option", "expected"),
    [("01/02/2024", "date_format => '%d/%m/%Y'", "2024-02-01"), ("1,250", "decimal_separator => ','", 1.25)],
)
def test_an_ambiguous_column_is_named_and_blocks_only_itself(lake, saved, cell, option, expected):
    text = f"k;v\nx;\ny;{cell}\n"
    message = lake.error(f"FROM {saved(text)}")
    assert all(part in message for part in ("Column v is ambiguous", cell, "line 3 of", "t.csv", option))
    keys, values = lake.results(f"SELECT k FROM {saved(text)}; SELECT v FROM {saved(text, option)}")
    assert (keys, values) == ([{"k": "x"}, {"k": "y"}], [{"v": None}, {"v": expected}])


@pytest.mark.parametrize(
    ("name", "contents", "options", "line", "cause"),
    cases(
        long_row=("t.csv", 'a,b\n1,"x\ny"\n3,4,5\n6,7\n', "", 4, "3 fields"),
        short_row=("t.csv", "a,b\r\n1,2\r\n\r\n3\r\n", "", 4, "1 field"),
        open_quote=("t.csv", 'a,b\n1,"x\n2,y\n', "", 2, "never closed"),
        after_quote=("t.csv", 'a,b\n1,"x"y\n', "", 2, "closing quote"),
        bad_byte=("t.csv", b"a,b\n1,\xc3\xa9\n2,\xe9x\n", "", 3, "UTF-8"),
        too_large=("t.csv", "a\n1\n300\n", "types => 'a UInt8'", 3, "300"),
        too_fine=("t.csv", "a\n1.239\n", "types => 'a Decimal(5, 2)'", 2, "1.239"),
        beyond_float=("t.csv", "a\n1e40\n", "types => 'a Float32'", 2, "1e40"),
        no_uuid=("t.csv", "a\nzz\n", "types => 'a UUID', header => true", 2, "zz"),
        bad_first_row=("t.csv", "oops,x\n2,y\n", "'CSV', 'a int, b text', header => false", 1, "oops"),
        json_array=("t.json", '[\n{"a":1},\n{"a":x}\n]', "", 3, "not valid JSON"),
        json_open_array=("t.json", '[{"a":1},\n{"a":2}', "", 2, "never closed"),
        json_cut_at_end=("t.jsonl", '{"a":1}\n\n{"a":2', "", 3, "not valid JSON"),
        json_cut_after_key=("t.jsonl", '{"a":1}\n{"a":\n{"a":3}\n{"a":4}\n', "", 2, "not valid JSON"),
        json_key_twice=("t.jsonl", '{"a":1}\n{"a":1,"a":2}\n', "", 2, "twice"),
        json_misfit=("t.jsonl", '{"a":1}\n{"a":1.9}\n', "structure => 'a int'", 2, "1.9"),
    ),
)
def test_a_bad_line_is_named(lake, saved, tmp_path, name, contents, options, line, cause):
    message = lake.error(f"FROM {saved(contents, options, name)}").splitlines()[0]
    assert f"line {line} of {tmp_path / name}" in message and cause in message


@pytest.mark.parametrize(
    ("name", "contents", "options"),
    cases(
        fields=("t.csv", "a,b\n1,x\n2,y,z\n3,x\n", ""),
        misfit=("t.csv", "a,b\n1,x\noops,y\n3,x\n", ", types => 'a int'"),
        bad_byte=("t.csv", b"a,b\n1,\xc3\xa9\n2,\xe9x\n3,x\n", ""),
        json=("t.jsonl", '{"a":1}\n{"a":\n{"a":3}\n', ""),
        json_misfit=("t.jsonl", '{"a":1}\n{"a":"x"}\n{"a":3}\n', ", structure => 'a int'"),
    ),
)
def test_ignore_errors_skips_and_counts(lake, saved, name, contents, options):
    call = saved(contents, f"ignore_errors => true{options}", name)
    done = lake.run("query", "--format", "json", f"SELECT a FROM {call}")
    assert json.loads(done.stdout) == [{"a": 1}, {"a": 3}] and "Skipped 1 bad line" in done.stderr


def test_ignore_errors_invents_no_rows_from_indented_json(lake, saved):
    text = json.dumps([{"a": n, "tags": ["x"]} for n in (1, 2, 3)], indent=1).replace("2", "oops")
    done = lake.attempt("query", "--format", "json", f"FROM {saved(text, 'ignore_errors => true', 't.json')}")
    assert done.returncode != 0 or [row.get("a") for row in json.loads(done.stdout)] == [1, 3]


def late_csv(early, late, delimiter=","):
    rows = [("n", "v", "pad"), *((str(n), early, PAD) for n in range(EARLY_ROWS)), ("-1", late, "y")]
    return "".join(delimiter.join(row) + "\n" for row in rows)


def late_json(late):
    early = ({"n": n, "v": 1, "s": {"a": 1}, "z": None, "pad": PAD} for n in range(EARLY_ROWS))
    return "".join(json.dumps(row) + "\n" for row in (*early, {"n": -1} | late))


@pytest.mark.parametrize(
    ("early", "late", "delimiter", "expected"),
    cases(
        fraction=("1", "1.9", ",", [1.9, 1]),
        leading_zero=("1", "007", ",", ["007", "1"]),
        long_id=("1", "9" * 20, ",", [10**20 - 1, 1]),
        first_value=("", "5", ",", [5, None]),
        order_of_dates=("01/02/2024", "13/02/2024", ",", ["2024-02-13", "2024-02-01"]),
        decimal_comma=("1.234", '"1.234,5"', ",", [1234.5, 1234]),
    ),
)
def test_a_late_value_is_read_as_an_early_one_would_be(lake, saved, early, late, delimiter, expected):
    assert lake.column(f"SELECT v FROM {saved(late_csv(early, late, delimiter))} WHERE n < 1 ORDER BY n") == expected


@pytest.mark.parametrize(
    ("late", "delimiter", "option"), [('"hi" she said', "\t", "quote"), ('"a\\"b"', ",", "escape")]
)
def test_a_late_change_of_quoting_is_refused_with_the_option_for_it(lake, saved, late, delimiter, option):
    message = lake.error(f"FROM {saved(late_csv('a', late, delimiter))} WHERE n < 0")
    assert f"line {EARLY_ROWS + 2} of" in message and f"{option} =>" in message


def test_a_late_ambiguous_number_is_not_guessed(lake, saved):
    assert "ambiguous" in lake.error(f"SELECT v FROM {saved(late_csv('1', '1,250', ';'))} WHERE n < 0")


@pytest.mark.parametrize("condition", ["v = 'abc'", "upper(v) = 'ABC'"])
def test_a_column_that_turns_out_to_be_text_can_be_used_as_text(lake, saved, condition):
    assert lake.column(f"SELECT n FROM {saved(late_csv('1', 'abc'))} WHERE {condition}") == [-1]


def test_starting_again_repeats_no_row(lake, saved, tmp_path):
    call, copy = saved(late_csv("1", "007")), tmp_path / "copy.parquet"
    printed = lake.run("query", "--format", "csv", f"FROM {call}").stdout.decode()
    assert [row["v"] for row in csv.DictReader(io.StringIO(printed))] == ["1"] * EARLY_ROWS + ["007"]
    for script in (f"COPY (FROM {call}) TO '{copy}'; FROM '{copy}'", f"CREATE TABLE t AS FROM {call}; FROM t"):
        assert lake.rows(f"{script} SELECT count(*), min(v)") == [(EARLY_ROWS + 1, "007")]


def test_a_late_bad_line_has_its_number(lake, saved):
    assert f"line {EARLY_ROWS + 2} of" in lake.error(f"SELECT count(*) FROM {saved(late_csv('1', '1,2'))}")
    assert f"line {EARLY_ROWS + 1} of" in lake.error(f"SELECT count(*) FROM {saved(late_json({})[:-2], '', 't.json')}")


@pytest.mark.parametrize(
    ("late", "selected", "expected"),
    cases(
        fraction=({"v": 1.9}, "v", 1.9),
        key=({"k": 5}, "k", 5),
        key_under_star=({"k": 5}, "* EXCLUDE (n, v, s, z, pad)", 5),
        inner_key=({"s": {"b": 2}}, "s", {"a": None, "b": 2}),
        named_inner_key=({"s": {"b": 2}}, "s.b", 2),
        first_value=({"z": {"b": 2}}, "z.b", 2),
    ),
)
def test_late_json(lake, saved, late, selected, expected):
    assert lake.rows(f"SELECT {selected} FROM {saved(late_json(late), name='t.jsonl')} WHERE n < 0") == [(expected,)]


def test_a_view_sees_a_late_key(lake, saved):
    call = saved(late_json({"k": 5}), name="t.jsonl")
    lake.run("query", f"CREATE VIEW events AS FROM {call}")
    assert lake.column("SELECT sum(k) FROM events") == [5]


def test_quoted_line_breaks_across_chunks(lake, saved):
    call = saved(late_csv('"' + "1,2,3\n" * 300 + '"', "x"))
    assert lake.rows(f"SELECT count(*), max(length(v)) FROM {call}") == [(EARLY_ROWS + 1, 1800)]


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    cases(
        no_header=("a,b\n1,2\n", "header => false", [["column0", "column1"], ["a", "b"], ["1", "2"]]),
        header=("1,2\n3,4\n", "header = true", [["1", "2"], [3, 4]]),
        names=("1,2\n", "names => ['x', 'y']", [["x", "y"], [1, 2]]),
        skip=("x,y\nu,v\na,b\n1,2\n", "skip => 2", [["a", "b"], [1, 2]]),
        dialect=("a:b\n1:'x:y'\n", "delim => ':', quote => ''''", [["a", "b"], [1, "x:y"]]),
        nullstr=("a,b\n?,none\n2,x\n", "nullstr => ['?', 'none']", [["a", "b"], [None, None], [2, "x"]]),
        all_varchar=("a,b\n1,1.50\n", "all_varchar => true", [["a", "b"], ["1", "1.50"]]),
        null_padding=("a,b\n1,2\n3\n", "null_padding => true", [["a", "b"], [1, 2], [3, None]]),
        date_format=("a\n20250102\n", "date_format => '%Y%m%d'", [["a"], ["2025-01-02"]]),
        encoding=("a\nПривет\n".encode("koi8-r"), "encoding => 'koi8-r'", [["a"], ["Привет"]]),
        unmarked_utf_16=("a\né\n".encode("utf-16-le"), "encoding => 'utf-16le'", [["a"], ["é"]]),
        types=("a,b\n007,1\n", "types => {'a': 'INTEGER', 'b': 'VARCHAR'}", [["a", "b"], [7, "1"]]),
        structure_by_place=("1,x\n", "'CSV', 'id UInt8, s String'", [["id", "s"], [1, "x"]]),
        structure_by_name=("b,c,a\nx,y,1\n", "'CSVWithNames', 'a UInt8, b String'", [["a", "b"], [1, "x"]]),
        nested=('a\n"[1,2]"\n', "types => 'a Array(Nullable(Int32))'", [["a"], [[1, 2]]]),
        clickhouse_escapes=("a\tb\n1\tx\\ty\\\\z\n", "'TabSeparatedWithNames'", [["a", "b"], [1, "x\ty\\z"]]),
        json_structure=(
            '{"a":"7","t":1700000000,"m":{"k":1},"other":0}\n',
            "'JSONEachRow', 'a Int32, t DateTime, m Map(String, Int32), absent String'",
            [["a", "t", "m", "absent"], [7, "2023-11-14T22:13:20", {"k": 1}, None]],
        ),
        json_structure_in_another_case=('{"UserId":1}\n', "'JSONEachRow', 'userid Int32'", [["userid"], [1]]),
    ),
)
def test_options(lake, saved, text, options, expected):
    assert table(lake, saved(text, options)) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("heder => true", "Did you mean header?"),
        ("delimiter => 'ab'", "one ASCII character"),
        ("'Nonsense'", "There is no format Nonsense"),
        ("'CSV', 'a Whatever'", "there is no type Whatever"),
        ("types => 'z int'", "no such column"),
        (f"types => 'a {'Array(' * 40}int{')' * 40}'", "nested more than 32"),
    ],
    ids=lambda value: value[:20],
)
def test_a_wrong_option_is_explained(lake, saved, options, message):
    call = saved("a,b\n1,2\n", options)
    assert message in lake.error(f"FROM {call}")


def test_a_declared_date_must_fit_the_format(lake, saved):
    call = saved("k,d\nx,13/02/2024\n", "types => 'd date', date_format => '%m/%d/%Y'")
    assert "13/02/2024 does not fit d" in lake.error(f"FROM {call}")


@pytest.mark.parametrize("key", ["größe", "a/b", 'a"b'])
def test_a_json_key_with_escapes(lake, saved, key):
    row = {key: 1, "s": {key: 2}}
    assert lake.results("FROM " + saved(json.dumps(row).replace("/", "\\/"), name="t.json")) == [[row]]


def test_json_in_every_layout(lake, saved):
    rows = [{"a": "é", "s": {"l": ["}", '"]']}}, {"a": None, "s": None}]
    lines = "\n".join(map(json.dumps, rows))
    texts = [lines, "\ufeff" + lines.replace("\n", "\r\n\r\n"), lines.encode("utf-16"), lines.replace("\n", "")]
    texts += [json.dumps(rows), json.dumps(rows, indent=2), "\n".join(json.dumps(row, indent=2) for row in rows)]
    script = ";".join(f"FROM {saved(text, name=f'{n}.json')}" for n, text in enumerate(texts))
    assert lake.results(script) == [rows] * len(texts)


@pytest.mark.parametrize(
    ("values", "expected"),
    cases(
        mixed=(["null", "1", '"x"', '{"b":1}', "true"], [None, "1", "x", '{"b":1}', "true"]),
        strings_stay=(['"1"', '"007"'], ["1", "007"]),
        long_ids=([str(2**64 - 1), str(2**64 - 2)], [2**64 - 1, 2**64 - 2]),
        lists=(["[]", "[1, 2.5, null]"], [[], [1, 2.5, None]]),
        mongo_id=(['{"$oid":"65a1"}'], ["65a1"]),
        mongo_numbers=(["1", '{"$numberLong":"9007199254740993"}', '{"$numberInt":"2"}'], [1, 2**53 + 1, 2]),
        mongo_dates=(
            ['{"$date":"2025-01-02T03:04:05Z"}', '{"$date":{"$numberLong":"-1"}}'],
            ["2025-01-02T03:04:05Z", "1969-12-31T23:59:59.999Z"],
        ),
    ),
)
def test_json_values(lake, saved, values, expected):
    call = saved("".join(f'{{"v":{value}}}\n' for value in values), name="t.ndjson")
    assert table(lake, call)[1:] == [[value] for value in expected]


def test_a_json_time_keeps_its_instant(lake, saved):
    call = saved('{"t":"2025-07-01T09:00:00+05:30"}', name="t.json")
    instant = "TIMESTAMPTZ '2025-07-01 03:30:00+00'"
    sql = f"SELECT t = {instant}, CAST(t AS timestamptz) = {instant}, hour(t), CAST(t AS timestamp) FROM {call}"
    assert lake.rows(f"SET timezone = 'Asia/Kolkata'; {sql}") == [(True, True, 9, "2025-07-01T09:00:00")]


def test_a_declared_timestamptz_is_on_the_clock_that_a_cast_uses(lake, saved):
    call = saved("t\n2025-01-01 10:00:00\n", "types => 't timestamptz'")
    sql = f"SET timezone = 'Asia/Tokyo'; SELECT t, CAST('2025-01-01 10:00:00' AS timestamptz) AS c FROM {call}"
    assert lake.rows(sql) == [("2025-01-01T10:00:00+09:00",) * 2]


def workbook(**sheets):
    """A cell is text, a number, a boolean, None, or `(serial,)` for a date."""
    main = 'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'
    kinds = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"

    def cell(place, value):
        match value:
            case None:
                return ""
            case str():
                return f'<c r="{place}" t="inlineStr"><is><t>{escape(value)}</t></is></c>'
            case bool():
                return f'<c r="{place}" t="b"><v>{value:d}</v></c>'
            case (serial,):
                return f'<c r="{place}" s="1"><v>{serial}</v></c>'
        return f'<c r="{place}"><v>{value}</v></c>'

    def row(number, values):
        return f'<row r="{number}">{"".join(cell(f"{chr(65 + n)}{number}", v) for n, v in enumerate(values))}</row>'

    def links(targets):
        listed = "".join(f'<Relationship Id="{to}" Type="{kinds}/{kind}" Target="{to}.xml"/>' for kind, to in targets)
        namespace = "http://schemas.openxmlformats.org/package/2006/relationships"
        return f'<Relationships xmlns="{namespace}">{listed}</Relationships>'

    listed = "".join(f'<sheet name="{name}" sheetId="{n}" r:id="worksheets/{name}"/>' for n, name in enumerate(sheets))
    parts = {
        "_rels/.rels": links([("officeDocument", "xl/workbook")]),
        "xl/workbook.xml": f'<workbook {main} xmlns:r="{kinds}"><sheets>{listed}</sheets></workbook>',
        "xl/_rels/workbook.xml.rels": links(("worksheet", f"worksheets/{name}") for name in sheets),
        "xl/styles.xml": f'<styleSheet {main}><cellXfs><xf numFmtId="0"/><xf numFmtId="22"/></cellXfs></styleSheet>',
    }
    for name, rows in sheets.items():
        data = "".join(row(number, values) for number, values in enumerate(rows, 1))
        parts[f"xl/worksheets/{name}.xml"] = f"<worksheet {main}><sheetData>{data}</sheetData></worksheet>"
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, text in parts.items():
            archive.writestr(name, text)
    return packed.getvalue()


@pytest.mark.parametrize(
    ("rows", "expected"),
    cases(
        kinds=(
            [list("abcdef"), ["007", 1.234, True, (45658,), (45658.5,), 'a,"b"\nc']],
            [list("abcdef"), ["007", Decimal("1.234"), True, "2025-01-01", "2025-01-01T12:00:00", 'a,"b"\nc']],
        ),
        title_and_margins=([[None, "Report"], [], *([None, *row] for row in PEOPLE)], PEOPLE),
        digits_as_text=([["id", "n"], ["12", 1], ["13", "n/a"]], [["id", "n"], ["12", 1], ["13", None]]),
        large_and_small=([["n"], [10**15], [1e-7]], [["n"], [10**15], [Decimal("1e-7")]]),
        months_as_header=(
            [["shop", (45658,), (45689,)], ["a", 1, 2]],
            [["shop", "2025-01-01", "2025-02-01"], ["a", 1, 2]],
        ),
        no_header=([[1, "x"], [2, "y"]], [["column0", "column1"], [1, "x"], [2, "y"]]),
    ),
)
def test_xlsx(lake, saved, rows, expected):
    assert table(lake, saved(workbook(Data=rows), name="t.xlsx")) == expected


def test_xlsx_sheets(lake, saved):
    book = workbook(Notes=[["a"], [1]], Sales=PEOPLE)
    assert "Read the sheet Notes" in lake.run("query", f"FROM {saved(book, name='t.xlsx')}").stderr
    assert table(lake, saved(book, "sheet => 'sales'", "t.xlsx")) == PEOPLE
    assert "Notes, Sales" in lake.error("FROM " + saved(book, "sheet => 'Costs'", "t.xlsx"))
    assert "damaged" in lake.error(f"FROM {saved(book[:-40], name='t.xlsx')}")
