"""Which column of a log is taken for its lengths, and what lists, shapes and durations in it mean."""

import io
import json

import numpy as np
import pandas as pd
import pytest

from dashlab.analysis.logged_stream import at_rate, truncated, with_logs
from dashlab.formats.logs.lengths import LogFile
from dashlab.records.errors import InputError
from dashlab.records.shapes import ShapeStream

LENGTHS = [30, 190, 4, 1200, 2, 110]
SECONDS = [14.2, 1.35, 7.085, 2.0, 13.77, 6.5]
LABELS = [1, 2, 3, 1, 2, 3]
OTHERS = [77, 15, 980, 41, 300, 12]
IDS = [[101, *range(200, 199 + n)] for n in LENGTHS]


def workbook(frame):
    frame.to_excel(file := io.BytesIO(), index=False)
    return file.getvalue()


FORMATS = {
    "JSON Lines": lambda frame: frame.to_json(orient="records", lines=True),
    "JSON records": lambda frame: frame.to_json(orient="records"),
    "JSON by pandas": lambda frame: frame.to_json(),
    "JSON columns": lambda frame: json.dumps(frame.to_dict("list")),
    "CSV": lambda frame: frame.to_csv(),
    "TSV": lambda frame: frame.to_csv(sep="\t", index=False),
    "European CSV": lambda frame: frame.to_csv(sep=";", decimal=",", index=False),
    "Parquet": lambda frame: frame.to_parquet(),
    "xlsx": workbook,
}


@pytest.fixture
def log_file(tmp_path):
    def log_file(content, name="log.txt"):
        if isinstance(content, dict):
            content = FORMATS["JSON Lines"](pd.DataFrame(content))
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return LogFile(tmp_path / name)

    return log_file


def lengths_of(log):
    assert log.skipped == []
    return [log.in_units(size) for (size,) in log.sizes.tolist()]


def lines(form, *columns):
    return "".join(form.format(*row, i=i) + "\n" for i, row in enumerate(zip(*columns, strict=True)))


@pytest.mark.parametrize("save", FORMATS.values(), ids=FORMATS)
def test_lists_shapes_and_durations_are_lengths_in_every_format(log_file, save):
    for column, cells, expected in (
        ("input_ids", IDS, LENGTHS),
        ("tokens", [["a", ","] * (n // 2) for n in LENGTHS], LENGTHS),
        ("shape", [[n, 80] for n in LENGTHS], LENGTHS),
        ("duration", SECONDS, SECONDS),
    ):
        log = log_file(save(pd.DataFrame({"label": LABELS, column: cells, "speaker": OTHERS}))).read()
        assert (log.columns, lengths_of(log)) == ([column], expected)
        assert f"this uses {column}, out of label, {column}, speaker" in log.warnings[0]


@pytest.mark.parametrize("save", FORMATS.values(), ids=FORMATS)
def test_a_padded_data_set_has_its_lengths_in_its_mask(log_file, save):
    masks = [[1] * n + [0] * (1200 - n) for n in LENGTHS]
    log = log_file(save(pd.DataFrame({"input_ids": [[7] * 1200] * 6, "attention_mask": masks}))).read()
    assert (log.columns, lengths_of(log)) == (["attention_mask"], LENGTHS)


@pytest.mark.parametrize(
    "content",
    [
        lines("utt{i} {},80", LENGTHS),
        lines("utt{i} {},128", LENGTHS),
        lines("103-1240-{i} 80,{}", LENGTHS),
        lines("1000{i} {},80", LENGTHS),
        lines("utt{i}\t{},80", LENGTHS),
        lines("utt{i} 1,{},257", LENGTHS),
        lines("utt{i} {} 80", LENGTHS),
        lines("utt{i},{},80", LENGTHS),
        lines("utt{i} {}", LENGTHS),
        "id,shape\n" + lines('u{i},"({}, 80)"', LENGTHS),
        "id,shape\n" + lines('u{i},"torch.Size([80, {}])"', LENGTHS),
        "label,input_ids\n" + lines("{},{}", LABELS, [" ".join(map(str, ids)) for ids in IDS]),
        "label,input_ids\n" + lines('{},"{}"', LABELS, [np.array2string(np.array(i), threshold=9999) for i in IDS]),
        lines("{}", IDS),
        json.dumps(IDS),
        json.dumps({"name": "train", "lengths": LENGTHS}),
        json.dumps({f"utt{i}": {"wav": "a.wav", "length": n} for i, n in enumerate(LENGTHS)}),
        pd.DataFrame({"audio": [{"array": [0.5] * n, "sampling_rate": 16000} for n in LENGTHS]}).to_parquet(),
        {"input_ids": [[ids] for ids in IDS], "label": LABELS},
        {"input_ids": IDS, "attention_mask": [[1] * n for n in LENGTHS], "labels": [[5] * n for n in OTHERS]},
        {"x": IDS, "label": LABELS},
        {"messages": [[{"role": "user"}] * n for n in LABELS], "n_tokens": LENGTHS},
        {"hash_ids": [[0] * n for n in OTHERS], "output_length": OTHERS, "input_length": LENGTHS},
        {"max_tokens": OTHERS, "tokens_per_second": OTHERS, "seqlen": LENGTHS},
        {"input_price": OTHERS, "context_id": OTHERS, "source_label": OTHERS, "length": LENGTHS},
        {"frame_rate": OTHERS, "seq": list(range(6)), "num_frames": LENGTHS},
        {"completion_tokens": OTHERS, "n_chars": OTHERS, "candidate_tokens": LENGTHS},
        {"duration": SECONDS, "prompt_tokens": LENGTHS},
        {"num_frames": LENGTHS, "num_samples": [160 * n for n in LENGTHS]},
        {"width": [640] * 6, "height": [480] * 6, "frames": LENGTHS},
        {"file": ["a.wav"] * 6, "value": LENGTHS},
    ],
    ids=lambda content: repr(content)[:30],
)
def test_the_length_is_found_among_other_numbers(log_file, content):
    assert lengths_of(log_file(content).read()) == LENGTHS


@pytest.mark.parametrize(
    ("content", "offered"),
    [
        ({"text": ["a b"] * 6, "label": LABELS}, "label"),
        ({"label": OTHERS}, "label"),
        ({"text": ["a b"] * 6, "upvotes": OTHERS}, "upvotes"),
        ({"text": ["a b"] * 6, "loss": SECONDS}, "loss"),
        ({"duration": SECONDS, "tokens": LENGTHS}, "duration, tokens"),
        ({"input_ids": [[7] * 9] * 6, "extent": LENGTHS}, "input_ids, extent"),
        ({"step": OTHERS, "lengths": [[9] * n for n in LABELS]}, "step, lengths"),
        ({"width": OTHERS, "height": OTHERS, "frames": LENGTHS}, "width, height, frames"),
        (lines("img{i}.jpg {}", [3, 1, 1, 7, 2, 3]), "column 2"),
        (lines("utt{i} {} {}", LENGTHS, OTHERS), "column 2, column 3"),
        ({"shape": [[a, b, 3] for a, b in zip(LENGTHS, OTHERS, strict=True)]}, "shape[0], shape[1], shape[2]"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_a_doubtful_choice_is_asked_for(log_file, content, offered):
    file = log_file(content)
    assert (file.layout.likely(), file.layout.column_for("seq")) == ([], None)
    for read in (file.read, lambda: file.read_for({"seq": ""})):
        with pytest.raises(InputError, match="Say which column") as refusal:
            read()
        assert str(refusal.value).endswith(f": {offered}.")


def test_a_column_that_is_named_is_used_whatever_it_is_called(log_file):
    assert lengths_of(log_file({"input_ids": IDS, "label": LABELS}).read(["label"])) == LABELS


def test_lengths_that_are_all_equal_get_a_warning(log_file):
    assert "may have been padded already" in log_file({"input_ids": [[7] * 9] * 6}).read().warnings[-1]


def test_a_list_that_was_printed_without_its_middle_is_left_out(log_file):
    log = log_file("input_ids,label\n[1 2 3 4 5],1\n[1 2 ... 8 9],1\n[1 2 3 4 5 6],2\n[],2\n").read()
    assert (log.sizes.tolist(), log.skipped_rows) == ([[5], [6]], 2)


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (lines("utt{i} {}", SECONDS), "log.txt"),
        (lines("utt{i} {}", SECONDS).replace(".", ","), "log.txt"),
        (lines("utt{i} {:.3f}", SECONDS), "utt2dur"),
        ("seconds\n" + lines("{:.3f}", SECONDS), "log.txt"),
        ("Length\n" + lines("{}", SECONDS), "log.txt"),
        (str(SECONDS), "log.txt"),
        ({"start": OTHERS, "duration": SECONDS, "recording": [{"duration": 900.5 + n} for n in OTHERS]}, "log.txt"),
    ],
    ids=range(7),
)
def test_durations(log_file, content, name):
    log = log_file(content, name).read()
    assert (lengths_of(log), log.unit) == (SECONDS, "seconds")


def test_whole_seconds_are_not_mistaken_for_thousands_or_for_all_the_rows(log_file):
    assert lengths_of(log_file("duration\n14\n7.085\n3\n9\n5\n").read()) == [14, 7.085, 3, 9, 5]
    assert lengths_of(log_file("duration\n1.0000625\n").read()) == [1.001]


def test_durations_feed_a_model_at_a_rate_that_is_stated(log_file):
    def stream(log):
        return with_logs(ShapeStream({"frames": "@log"}), [(["frames"], log)])

    seconds, milliseconds = log_file({"duration": SECONDS}).read(), log_file({"duration_ms": [4075, 20]}).read()
    assert stream(seconds).logged["frames"] == [1420, 135, 709, 200, 1377, 650]
    assert "assumed to be 100 of the model's frames" in stream(seconds).notes[-1]
    assert stream(truncated(at_rate(seconds, 16000), 7)).logged["frames"][:3] == [112_000, 21_600, 112_000]
    assert stream(milliseconds).logged["frames"] == [408, 2]
    assert stream(at_rate(milliseconds, 50)).logged["frames"] == [204, 1]


def test_each_dimension_takes_the_column_that_suits_it(log_file):
    chat = log_file({"seq_id": OTHERS, "prompt_price": OTHERS, "ContextTokens": LENGTHS, "GeneratedTokens": LABELS})
    found = [chat.layout.column_for(name) for name in ("seq", "prompt", "n", "new_tokens", "batch")]
    assert found == ["ContextTokens", "ContextTokens", "ContextTokens", "GeneratedTokens", None]
    images = log_file({"img_w": LENGTHS, "img_h": OTHERS})
    assert images.read_for({"width": "", "height": ""}).columns == ["img_w", "img_h"]
    assert images.layout.column_for("seq") is None


@pytest.mark.parametrize("damaged", ["Total,480", "utt9 498,", "utt9 498,eighty"])
def test_a_damaged_row_does_not_make_the_feature_size_the_length(tmp_path, damaged):
    (path := tmp_path / "speech").write_text("".join(f"utt{i} {n},80\n" for i, n in enumerate(LENGTHS)) + damaged)
    log = LogFile(path).read()
    assert (log.sizes[:, 0].tolist(), log.skipped_rows) == (LENGTHS, 1)
