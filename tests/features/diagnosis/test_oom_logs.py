"""Finding the right message in a log that is long, or that several processes wrote."""

import io
import textwrap
import tracemalloc
from collections import defaultdict

import pytest
import torch

from dashlab.features.diagnosis.analysis.oom import diagnose
from dashlab.features.diagnosis.formats import read_oom, read_oom_file
from dashlab.formats import oom_log
from dashlab.records.sizes import GIB, MIB
from tests.support.samples import FRAGMENTED


@pytest.fixture
def summary(monkeypatch):
    """torch's own table, for made-up figures."""

    def table(device, allocated, reserved, ooms, peak=None):
        stats = defaultdict(int, num_ooms=ooms, num_alloc_retries=0)
        sizes = {"allocated": allocated, "reserved": reserved, "inactive_split": reserved - allocated}
        stats.update({f"{name}_bytes.all.current": size * MIB for name, size in sizes.items()})
        stats["allocated_bytes.all.peak"] = (peak or allocated) * MIB
        monkeypatch.setattr(torch.cuda.memory, "memory_stats", lambda device: stats)
        return torch.cuda.memory_summary(device)

    return table


def test_of_several_summaries_the_one_that_failed_is_read(summary):
    message = read_oom(summary(0, 9000, 9100, 0) + summary(1, 5000, 8000, 1) + summary(2, 0, 0, 0))
    assert (message.device, message.allocated_bytes, message.summaries) == (1, 5000 * MIB, 3)


def test_with_no_failure_the_fullest_summary_is_read(summary):
    assert read_oom(summary(0, 0, 0, 0) + summary(1, 500, 800, 0) + summary(2, 20, 20, 0)).device == 1


def test_memory_that_the_error_freed_is_not_fragmentation(summary):
    assert diagnose(read_oom(summary(0, 3000, 8000, 1, peak=7900))).name != "fragmentation"


def test_a_summary_completes_a_cut_message_of_its_own_device_only(summary):
    cut = FRAGMENTED.partition(" Of the")[0]
    assert diagnose(read_oom(f"{cut}\n{summary(1, 23000, 23020, 1)}")).name == "truly_full"
    assert read_oom(f"{cut}\n{summary(0, 23000, 23020, 1)}").allocated_bytes is None


def test_the_mixed_lines_of_two_ranks_are_read_apart():
    second = FRAGMENTED.replace("GPU 1", "GPU 2").replace("15.30", "11.00").replace("3.00", "7.00")
    pairs = zip(textwrap.wrap(FRAGMENTED, 50), textwrap.wrap(second, 50), strict=True)
    message = read_oom("".join(f"[rank1]: {one}\n[rank2]: {two}\n" for one, two in pairs))
    assert (message.device, message.requested_bytes, message.allocated_bytes) == (1, 3 * GIB, round(15.3 * GIB))
    assert [(other.device, other.requested_bytes) for other in message.others] == [(2, 7 * GIB)]


def test_a_message_is_read_wherever_a_chunk_ends():
    lines = "".join(f"[rank0]: \x1b[31m{line}\x1b[0m\n" for line in textwrap.wrap(FRAGMENTED, 60))
    expected = read_oom(FRAGMENTED)
    for before in range(0, len(lines), 17):
        assert read_oom("\n" * (oom_log.CHUNK_BYTES - before) + lines) == expected


def test_errors_beyond_those_listed_are_counted():
    message = read_oom(f"{FRAGMENTED}\n" * 1200)
    assert (message.messages, len(message.others)) == (1200, 999)


@pytest.mark.parametrize("filler", ["[rank0]: step 1 loss 0.25 and so on, at length\n", "loss 0.25 "])
def test_a_long_log_is_searched_in_little_memory(filler):
    steps = filler * (2 * MIB // len(filler))
    file = io.BytesIO(f"{steps}{FRAGMENTED}".encode())
    tracemalloc.start()
    try:
        message = read_oom_file(file, "log")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert diagnose(message).name == "fragmentation"
    assert peak < 2 * MIB
