import statistics

import numpy as np
import pytest

from dashlab.analysis.logged_stream import with_logs
from dashlab.records.errors import InputError
from dashlab.records.lengths import LengthLog
from dashlab.records.shapes import ORDERS, Range, ShapeStream, parse_dimension
from dashlab.records.sizes import GIB, MIB, format_size, parse_size


def sizes(text, **fields):
    return [shape["n"] for shape in ShapeStream({"n": text}, **fields).shapes()]


def test_the_number_of_steps():
    assert sizes("128") == [128]
    assert sizes("128", steps=3) == [128] * 3
    assert sizes("8, 24,16") == [8, 24, 16]
    assert len(sizes("1..9")) == 30
    assert ShapeStream().shapes() == [{}]


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("128 256", [128, 256]),
        ("128; 256;", [128, 256]),
        ("128,256", [128, 256]),
        ("64, 128,256", [64, 128, 256]),
        ("1,024", [1024]),
        ("512, 1,024, 2,048", [512, 1024, 2048]),
        ("2,048 128 1,536", [2048, 128, 1536]),
        ("512, 1,536", [512, 1536]),
        ("32-640", Range(32, 640, longtail=False)),
        ("512..4,096:longtail", Range(512, 4096, longtail=True)),
    ],
)
def test_sizes_as_people_write_them(text, meant):
    assert parse_dimension("n", text) == meant


def test_lists_go_in_step():
    shapes = ShapeStream({"a": "1,2", "b": "3,4", "c": "5", "d": "7..7"}).shapes()
    assert shapes == [{"a": 1, "b": 3, "c": 5, "d": 7}, {"a": 2, "b": 4, "c": 5, "d": 7}]


def test_a_range_is_inclusive_and_seeded():
    assert set(sizes("3..6", steps=200)) == {3, 4, 5, 6}
    assert sizes("1..999", seed=1) == sizes("1..999", seed=1) != sizes("1..999", seed=2)


def test_every_order_holds_the_same_shapes():
    given, shuffled, rising, falling = (sizes("32..640", order=order) for order in ORDERS)
    assert rising == sorted(given) == sorted(shuffled) == falling[::-1]
    assert shuffled not in (given, rising)


def test_a_long_tail_is_mostly_small_and_stays_in_range():
    drawn = sizes("100..1100:longtail", steps=2000)
    assert min(drawn) >= 100
    assert 900 < max(drawn) <= 1100
    assert statistics.median(drawn) < 220 < statistics.mean(drawn)


def test_a_long_log_is_sampled_in_order_with_its_rows_whole_and_its_largest_kept():
    rows = np.c_[np.arange(1, 1001), np.arange(1, 1001) % 7 + 1]
    rows[3] = 4, 9999
    log = LengthLog("log", ["height", "width"], rows)
    stream = with_logs(ShapeStream({"h": "@log:height", "w": "@log:width", "batch": "2"}), [(["h", "w"], log)])
    taken = [[shape["h"], shape["w"]] for shape in stream.shapes()]
    assert len(taken) == 30
    assert taken == sorted(taken) == [rows[height - 1].tolist() for height, _ in taken]
    assert [4, 9999] in taken
    assert "samples 30 of the 1,000 rows" in stream.notes[0]


def test_true_lengths_stay_with_their_batch_in_any_order():
    shapes = ShapeStream({"seq": "9,4"}, order="rising", lengths=[[9, 2], [3, 4]]).shapes()
    assert [(shape["seq"], shape.lengths) for shape in shapes] == [(4, [3, 4]), (9, [9, 2])]


@pytest.mark.parametrize(
    ("stream", "message"),
    [
        (ShapeStream({"n": "640..32"}), "runs backwards"),
        (ShapeStream({"n": "-3"}), "Cannot read '-3'"),
        (ShapeStream({"n": "@log.csv:n"}), "A log cannot be typed in"),
        (ShapeStream({"n": "1.5"}), "Cannot read"),
        (ShapeStream({"n": "512,1,024,2,048"}), "without thousands separators"),
        (ShapeStream({"n": "1 024"}), "without thousands separators"),
        (ShapeStream({"n": "900, 1,536, 64"}), "without thousands separators"),
        (ShapeStream({"a": "1,2", "b": "1,2,3"}), "a has 2, b has 3"),
        (ShapeStream({"n": "1"}, steps=0), "at least one step"),
        (ShapeStream({"n": "1..2"}, steps=10**12), "limit is 10,000. Set DASHLAB_MAX_STEPS"),
    ],
)
def test_bad_streams_are_refused(stream, message):
    with pytest.raises(InputError, match=message):
        stream.shapes()


def test_sizes_as_text():
    assert [parse_size(text) for text in ("512", "1.5MiB", "24GiB", "24 gb", "24G")] == [
        512,
        1.5 * MIB,
        *[24 * GIB] * 3,
    ]
    shown = [format_size(size) for size in (0, 512, 1536, 1.5 * MIB, 99.99 * MIB, 1100 * MIB, 24 * GIB)]
    assert shown == ["0 B", "512 B", "1.5 KiB", "1.5 MiB", "100 MiB", "1,100 MiB", "24 GiB"]
    for text in ("", "0", "-1", "lots", "1e9", "24 XB"):
        with pytest.raises(InputError):
            parse_size(text)
