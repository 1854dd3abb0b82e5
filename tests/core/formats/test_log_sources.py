"""Logs as speech toolkits, servers, data libraries and spreadsheets really write them."""

import io
import json
from datetime import time, timedelta

import numpy as np
import openpyxl
import pandas as pd
import pyarrow
import pytest

from dashlab.formats.logs.lengths import LogFile
from dashlab.records.errors import InputError

_random = np.random.default_rng(0)
LENGTHS = _random.integers(100, 999, 30).tolist()
LATENCIES = (_random.integers(200, 30_000, 30) / 10).tolist()
SECONDS = (_random.integers(50, 9_000, 30) / 100).tolist()
MILLISECONDS = [round(1000 * s) for s in SECONDS]
TOKENIZED = pd.DataFrame({"label": [0, 1] * 15, "input_ids": [[7] * n for n in LENGTHS]})


@pytest.fixture
def read(tmp_path):
    def read(content, name="log.txt"):
        if isinstance(content, dict):
            content = pd.DataFrame(content).to_csv(index=False)
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return LogFile(tmp_path / name).read()

    return read


def lengths_of(log):
    return [log.in_units(size) for (size,) in log.sizes.tolist()]


def lines(form, *columns):
    return "".join(form.format(*row, i=i) + "\n" for i, row in enumerate(zip(*columns, strict=True)))


def saved(save):
    save(file := io.BytesIO())
    return file.getvalue()


def workbook(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return saved(book.save)


def arrow_stream(file):
    table = pyarrow.table(TOKENIZED)
    with pyarrow.ipc.new_stream(file, table.schema) as writer:
        writer.write_table(table, 7)


MINUTES_AND_SECONDS = [s // 60 for s in SECONDS], [s % 60 for s in SECONDS]
STARTS = [25.1 * i for i in range(30)]
ENDS = np.add(STARTS, SECONDS)
DURATIONS = {
    "suffix": "file,duration\n" + lines("{i}.wav,{}s", SECONDS),
    "suffix and no header": lines("{i}.wav {}s", SECONDS),
    "one column with a space": "Length\n" + lines("{} sec", SECONDS),
    "mixed units": lines("{}", [f"{s}s" if s > 30 else f"{round(1000 * s)}ms" for s in SECONDS]),
    "some with no unit": {"duration": [f"{s}s" if s > 70 else s for s in SECONDS]},
    "minutes and seconds": lines("{:.0f}m{:.2f}s", *MINUTES_AND_SECONDS),
    "ISO 8601": lines("PT{:.0f}M{:.2f}S", *MINUTES_AND_SECONDS),
    "clock": "at,duration\n" + lines("10:{i:02}:00,00:{:02.0f}:{:05.2f}", *MINUTES_AND_SECONDS),
    "clock and no header": lines("10:{i:02}:00,{:.0f}:{:05.2f}", *MINUTES_AND_SECONDS),
    "decimal commas": "file;length\n" + lines("a;{} s", SECONDS).replace(".", ","),
    "pandas in CSV": {"duration": pd.to_timedelta(MILLISECONDS, unit="ms")},
    "pandas in Parquet": pd.DataFrame({"duration": pd.to_timedelta(MILLISECONDS, unit="ms")}).to_parquet(),
    "spreadsheet": workbook(["Clip", "Duration"], *(["a", timedelta(seconds=s)] for s in SECONDS)),
    "Kaldi segments": lines("utt{i} rec {:.2f} {:.2f}", STARTS, ENDS),
    "Kaldi segments from zero": lines("utt{i} rec{i} 0.000 {:.3f}", SECONDS),
    "a unit in its own cell": lines("utt{i} {:.3f} s", SECONDS),
    "starts and ends": {"speaker": LENGTHS, "start_time": STARTS, "end_time": ENDS},
    "by identifier": json.dumps({f"utt{i}": s for i, s in enumerate(SECONDS)}),
    "lhotse recordings": {"num_samples": [16 * ms for ms in MILLISECONDS], "duration": SECONDS},
    "speech server": {"status": [200] * 30, "request_audio_seconds": SECONDS, "audio_processing_seconds": LATENCIES},
}


@pytest.mark.parametrize("content", DURATIONS.values(), ids=DURATIONS)
def test_durations_however_they_are_written(read, content):
    log = read(content)
    assert (lengths_of(log), log.unit, log.skipped) == (SECONDS, "seconds", [])


def test_a_written_duration_keeps_its_unit_and_says_how_it_was_read(read):
    log = read("length\n" + lines('"{:,} ms"', MILLISECONDS))
    assert (lengths_of(log), log.unit) == (MILLISECONDS, "milliseconds")
    assert "3:25 was read as 205 seconds" in read("length\n3:25\n1:02\n").warnings[0]
    assert lengths_of(read(workbook(["Length"], [time(0, 1, 5)], [time(0, 0, 14)]))) == [65, 14]


@pytest.mark.parametrize(
    "content",
    [
        {"duration": [14, 3, 9]},
        {"duration": [14.0, 3.0, 9.0]},
        {"duration_s": [14, 3, 9]},
        {"n_seconds": [14, 3, 9]},
        {"duration_ms": [14_000, 3000, 9000]},
        {"duration_us": [14_000_000, 3_000_000, 9_000_000]},
        "a 14000 ms\nb 3000 ms\nc 9000 ms\n",
        {"length": ["00:00:14", "00:00:03", "00:00:09"]},
    ],
    ids=str,
)
def test_the_same_audio_gives_the_same_frames_in_any_unit(read, content):
    log = read(content)
    assert log.model_sizes(log.sizes[:, 0]).tolist() == [1400, 300, 900]
    assert "assumed to be 100" in log.rate_notes[0]


def test_counts_are_not_taken_for_times(read):
    for log in (
        read({"frames_10ms": LENGTHS}),
        *(read(str(LENGTHS), name) for name in ("last_24_hours", "30_seconds")),
    ):
        assert (log.unit, log.model_sizes(log.sizes[:, 0]).tolist()) == ("", LENGTHS)
    assert read(str(SECONDS), "durations_100_hours.txt").unit == "seconds"
    assert "states no unit, so its numbers are taken as counts" in read({"duration": MILLISECONDS}).warnings[0]


ESPNET = {
    f"u{n}-{i}": {"input": [{"shape": [n, 83]}], "output": [{"shape": [i + 1, 52]}]} for i, n in enumerate(LENGTHS)
}
COUNTS = {
    "features first": lines("utt{i} 80,{}", LENGTHS),
    "numbered utterances": lines("10{i:02} {}", LENGTHS),
    "ESPnet's data.json": json.dumps({"utts": ESPNET}),
    "shapes by identifier": json.dumps({f"utt{i}": [n, 80] for i, n in enumerate(LENGTHS)}),
    "open quotations": "n_frames\ttext\n" + lines("{}\t{}", LENGTHS, ['"Well', "he said", 'no."'] * 10),
    "quoted TSV": TOKENIZED.assign(input_ids=[['"'] * n for n in LENGTHS]).to_csv(sep="\t", quoting=1),
    "pandas's split JSON": TOKENIZED.to_json(orient="split"),
    "Arrow stream": saved(arrow_stream),
    "Feather": saved(TOKENIZED.to_feather),
    "npy": saved(lambda file: np.save(file, LENGTHS)),
    "key=value": lines("2025-01-01 10:00:00,123 INFO req={i} prompt_tokens={} took={}ms", LENGTHS, LATENCIES),
    "key: value": lines("INFO done (input_len: {}, latency: {})", LENGTHS, LATENCIES),
    "key=value inside a table": "note,tokens\n" + lines("use seq_len=8 here,{}", LENGTHS),
    "key=value under a title": "May\n\ngpt4_prompt,tokens\n" + lines("use len={i} here,{}", LENGTHS),
    "key=value and no header": lines('{},"set length: 5"', LENGTHS),
    "letters that are no unit": {"ms_marco_len": LENGTHS},
    "a symbol that is no unit": {"seq_len (S)": LENGTHS},
    "Ollama": {"total_duration": MILLISECONDS, "prompt_eval_duration": MILLISECONDS, "prompt_eval_count": LENGTHS},
    "request duration": {"request_duration_ms": LATENCIES, "n": LENGTHS},
    "a server's duration": {"status": [200] * 30, "duration_ms": LATENCIES, "tokens": LENGTHS},
    "queue": {"queue_length": MILLISECONDS, "len": LENGTHS},
    "cache": {"cache_read_input_tokens": MILLISECONDS, "input_tokens": LENGTHS},
    "times and no header": lines("17356896{i:02}7,10:{i:02}:00,{}", LENGTHS),
}


@pytest.mark.parametrize("content", COUNTS.values(), ids=COUNTS)
def test_counts_wherever_they_come_from(read, content):
    log = read(content)
    assert (lengths_of(log), log.unit, log.skipped) == (LENGTHS, "", [])


def test_a_comma_before_three_digits_is_a_shape_only_on_evidence(read):
    text = lines("utt{i} 1,{}", LENGTHS)
    with pytest.raises(InputError, match="Say which column"):
        read(text)
    assert lengths_of(read({"tokens": [f"80,{n}" for n in LENGTHS]})) == [80_000 + n for n in LENGTHS]
    assert lengths_of(read(text, "speech_shape")) == LENGTHS


@pytest.mark.parametrize(
    "content",
    [
        {"status": [200] * 30, "duration_ms": LATENCIES},
        lines("{},{:.0f}ms", LENGTHS, LATENCIES),
        lines("INFO got {} tokens in {} ms", LENGTHS, LATENCIES),
        {"id": range(30), "inference_seconds": SECONDS},
        {"endpoint": ["/v1"] * 30, "start": STARTS, "end": ENDS},
        {"id": range(30), "latency": [f"{ms}ms" for ms in LATENCIES]},
    ],
    ids=lambda content: repr(content)[:30],
)
def test_a_latency_is_not_taken_for_a_length(read, content):
    with pytest.raises(InputError, match="Say which column"):
        read(content)


@pytest.mark.parametrize(
    ("content", "expected", "row"),
    [
        (lines("{:7} part{i}.txt", LENGTHS) + f"{sum(LENGTHS):7} total\n", LENGTHS, 31),
        ({"tokens": [sum(LENGTHS), *LENGTHS]}, LENGTHS, 2),
        ({"duration": [*(s - 0.0004 for s in SECONDS), sum(SECONDS) - 0.012]}, SECONDS, 32),
    ],
    ids=["wc", "at the top", "durations"],
)
def test_a_total_with_no_label_is_no_request(read, content, expected, row):
    log = read(content)
    assert lengths_of(log) == expected
    assert [(kind.reason, kind.first_row) for kind in log.skipped] == [("equal to the sum of the other rows", row)]


def test_losing_the_longest_rows_is_a_doubt_and_losing_empty_ones_is_none(read):
    arrays = [np.arange(5 + i % 9) for i in range(200)] + [np.arange(1500)]  # NumPy abridges the last
    assert read({"input_ids": arrays}).doubts == ["This leaves out 1 row that could not be read."]
    assert read({"id": range(32), "tokens": [*LENGTHS, None, 0]}).doubts == []
