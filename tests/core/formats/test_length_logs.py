import gzip
import json

import openpyxl
import pandas as pd
import pytest

from dashlab.formats.logs.lengths import LogFile
from dashlab.records.errors import InputError

TOKENS = [374, 1024, 7, 14050, 512, 374]
CLEAN = "when,tokens,reply\n" + "".join(f"2024-05-0{i + 1} 10:00,{n},{40 + 3 * i}\n" for i, n in enumerate(TOKENS))
RECORDS = [{"id": f"r{i}", "tokens": n, "blocks": [1, 2]} for i, n in enumerate(TOKENS)]


def table(form="{}", separator=",", mark=","):
    cells = [form.format(n).replace(",", mark) for n in TOKENS]
    return f"reply{separator}tokens\n" + "".join(f"40{separator}{cell}\n" for cell in cells)


@pytest.fixture
def read(tmp_path):
    def read(content, *columns):
        path = tmp_path / "log.txt"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return LogFile(path).read(columns)

    return read


SAVED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", " | "),
    "aligned with spaces": table("{:>8}", " "),
    "byte-order mark": table().replace("reply,", "").replace("40,", "").encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "Windows": CLEAN.replace("\n", "\r\n").replace("reply", "réponse").encode("cp1252"),
    "Japanese Windows": CLEAN.replace("when", "時刻").encode("cp932"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "title": "Chat traffic, May\n\n" + CLEAN,
    "title with a number": "Year,2024,\n" + CLEAN,
    "Excel's separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": CLEAN.replace("\n", "\n,,\n\n"),
    "capitals": CLEAN.upper(),
    "trailing separators": CLEAN.replace("\n", ",\n").replace("reply,", "reply"),
    "decimal points": table("{}.0"),
    "three decimals": table("{}.000"),
    "decimal commas": table("{},0", ";"),
    "scientific": table("{:e}"),
    "quoted thousands": table('"{:,}"'),
    "thousands with points": table("{:,}", ";", "."),
    "thousands with spaces": table("{:,}", ";", "\N{NO-BREAK SPACE}"),
    "one column with thousands": "tokens\n" + "\n".join(f"{n:,}" for n in TOKENS),
    "a total": CLEAN + f"Total,{sum(TOKENS)},\n",
    "prompts over several lines": "prompt,tokens\n" + "".join(f'"say ""9"",\n4",{n}\n' for n in TOKENS),
    "gzip": gzip.compress(CLEAN.encode()),
    "JSON Lines": "\n".join(map(json.dumps, RECORDS)),
    "JSON Lines with NaN": "# run 3\n" + "\n".join(json.dumps(record | {"loss": float("nan")}) for record in RECORDS),
    "JSON records": json.dumps(RECORDS, indent=2),
    "JSON records in a document": json.dumps({"version": 2, "requests": RECORDS}),
    "JSON columns": json.dumps({"reply": TOKENS[::-1], "tokens": TOKENS}),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_log_reads_the_same_however_it_was_saved(read, content):
    assert read(content, "Tokens").sizes[:, 0].tolist() == TOKENS


@pytest.mark.parametrize(
    "content",
    [
        "\n".join(map(str, TOKENS)),
        ", ".join(map(str, TOKENS)),
        " ".join(map(str, TOKENS)),
        "374, 1024, 7, 14050, 512,\n374\n",
        str(TOKENS),
        json.dumps(TOKENS, indent=1),
        "[  374  1024     7\n 14050   512   374]",
        "Lengths in May\n\nn\n" + "\n".join(map(str, TOKENS)),
        pd.DataFrame({"n": TOKENS}).to_csv(),
        "\n".join(json.dumps({"created": 1_700_000_000 + n, "usage": {"prompt_tokens": n}}) for n in TOKENS),
        CLEAN,
        "prompt_id,promptId,input_price,prompt_len\n" + "".join(f"{9 * n},{n + 1},3,{n}\n" for n in TOKENS),
        "Größe;Dauer\n" + "".join(f"{n};{n},25\n" for n in TOKENS),
    ],
)
def test_the_column_need_not_be_named_where_it_is_plain(read, content):
    assert read(content).sizes[:, 0].tolist() == TOKENS


def test_parquet_and_xlsx(tmp_path):
    frame = pd.DataFrame({"at": pd.date_range("2024", periods=7), "tokens": [*TOKENS, None], "ids": [[1]] * 7})
    frame.to_parquet(tmp_path / "log.parquet")
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet("Requests")
    for row in [["Chat traffic"], [], ["At", "Tokens"], *(["noon", n] for n in TOKENS), ["noon", "n/a"]]:
        sheet.append(row)
    book.save(tmp_path / "log.xlsx")
    for name, empty_row in (("log.parquet", 7), ("log.xlsx", 10)):
        log = LogFile(tmp_path / name).read()
        assert log.sizes[:, 0].tolist() == TOKENS
        assert [(kind.reason, kind.first_row) for kind in log.skipped] == [("empty", empty_row)]
    assert "'Requests' was read" in log.warnings[0]


def test_every_row_is_used_or_accounted_for(read):
    cells = ["n/a", "5", "", "-3", "0", "about 9", "2.5", "1e12", "6", "7,extra", "inf", "8"]
    log = read("name,tokens\n" + "".join(f"a,{cell}\n" for cell in cells), "tokens")
    assert log.sizes[:, 0].tolist() == [5, 6, 8]
    assert {kind.reason: (kind.rows, kind.first_row) for kind in log.skipped} == {
        "empty": (2, 2),
        "zero or negative": (2, 5),
        "not a number": (2, 7),
        "not a whole number": (1, 8),
        "over 1,000,000,000": (1, 9),
        "with more cells than there are columns": (1, 11),
    }
    assert "Left out 9 of the 12 rows" in log.warnings[0]
    assert read('{"n": 1}\n{"n": true}\n{"n": 2}\n{"n": [3]}\n{"n":').skipped_rows == 3


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("name", ["", "a,"])
def test_the_quick_way_and_the_row_by_row_way_agree(read, ending, name):
    lines = ["Title", "", *(name + cell for cell in ["n", "5", " 6 ", "", "x", "7.0", "-1", "5"]), "", name + "8", ""]
    quick = read(ending.join(lines), "n")
    quoted = read(ending.join(lines).replace("8", '"8"'), "n")
    assert quick.sizes.tolist() == quoted.sizes.tolist() == [[5], [6], [7], [5], [8]]
    assert quick.skipped == quoted.skipped
    assert quick.skipped_rows == 4


def test_an_image_needs_both_sides(read):
    log = read("Width,Height\n640,480\n800,\n,\n300,200\n")
    assert (log.columns, log.sizes.tolist(), log.skipped_rows) == (["Height", "Width"], [[480, 640], [200, 300]], 2)
    assert read("640,480\n800,600\n", "1", "2").sizes.tolist() == [[640, 480], [800, 600]]
    assert read("[[640, 480], [800, 600]]", "1", "2").sizes.tolist() == [[640, 480], [800, 600]]


@pytest.mark.parametrize(
    "content",
    [
        "file,resolution\na.jpg,640x480\nb.jpg,broken\nc.jpg,300 × 200\n",
        "a.jpg JPEG 640x480 640x480+0+0 8-bit\nb.jpg JPEG broken 0 8-bit\nc.jpg JPEG 300x200 300x200+0+0 8-bit\n",
        "640x480\nbroken\n300X200\n",
        '{"size": "640x480"}\n{"size": "broken"}\n{"size": "300x200"}',
    ],
)
def test_both_sides_of_an_image_may_be_in_one_cell(read, content):
    log = read(content)
    assert (log.columns, log.sizes.tolist()) == (["height", "width"], [[480, 640], [200, 300]])
    assert [(kind.rows, kind.first_value) for kind in log.skipped] == [(1, "broken")]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16"])
@pytest.mark.parametrize("name", ["Länge", "tamaño", "durée"])
def test_a_column_is_found_by_its_accented_name(read, name, encoding):
    assert read(CLEAN.replace("tokens", name).encode(encoding), name).sizes[:, 0].tolist() == TOKENS


def test_a_histogram_stands_for_the_requests_that_it_counts(read):
    log = read(pd.DataFrame({"tokens": [128, 64, 512], "count": [900, 0, 40]}).to_csv(), "tokens")
    assert sorted(log.sizes[:, 0]) == [128] * 900 + [512] * 40
    assert "looks like a histogram" in log.warnings[0]
    unsure = read("file,tokens,count\na,128,900\nb,512,40\n", "tokens")
    assert (len(unsure), "each row was counted once" in unsure.doubts[0]) == (2, True)
    assert read("tokens,count\n128,900\n128,40\n", "tokens").warnings == []


def test_a_guess_is_stated(read):
    assert "this uses tokens, out of tokens, reply" in read(CLEAN).warnings[0]
    assert "read as separating thousands" in read(table('"{:,}"'), "tokens").warnings[0]


@pytest.mark.parametrize(
    ("content", "columns", "message"),
    [
        ("", [], "is empty"),
        ("tokens\n", [], "no rows of data"),
        ("a,b\nx,y\nz,w\n", [], "no column of numbers"),
        ("a,b\n5,6\n9,8\n", [], "Say which column of log.txt holds the lengths: a, b"),
        (CLEAN, ["size"], "no column 'size'. Its columns: when, tokens, reply"),
        (CLEAN, ["when"], "no length in when of log.txt. Its rows: 6 not a number"),
        ("n,N\n5,6\n9,8\n", [" n"], "columns 1 and 2 are all named"),
        ("tokens\n4.5\n3.25\n2\n", [], "not whole numbers, such as 4.5 in row 2"),
        ("n\n1.024\n2.048\n", [], "1.024 could be a fraction or 1024"),
        ('a,tokens\nx,5\nx,6\nx,7\n"x,8\nx,9\n', [], "misplaced quote"),
        (bytes(range(256)) * 9, [], "not a log of lengths|no column of numbers"),
        (b"PAR1 cut short", [], "Cannot read log.txt"),
        (b"PK\x03\x04 cut short", [], "Cannot read log.txt"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(read, content, columns, message):
    with pytest.raises(InputError, match=message):
        read(content, *columns)


@pytest.mark.parametrize(
    "content", [CLEAN, str(TOKENS), json.dumps(RECORDS), pd.DataFrame(RECORDS).to_parquet()], ids=range(4)
)
def test_the_limit_on_rows(read, monkeypatch, content):
    monkeypatch.setenv("DASHLAB_MAX_LOG_ROWS", "6")
    assert len(read(content)) == 6
    monkeypatch.setenv("DASHLAB_MAX_LOG_ROWS", "5")
    with pytest.raises(InputError, match="the limit is 5\\. Set DASHLAB_MAX_LOG_ROWS"):
        read(content)
