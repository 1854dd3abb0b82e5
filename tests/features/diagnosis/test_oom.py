import io
import json
import pickle
import re
import textwrap

import pytest
import torch

from dashlab.analysis.opening.files import open_file
from dashlab.features.diagnosis.analysis.oom import diagnose
from dashlab.features.diagnosis.charts.card import card_picture
from dashlab.features.diagnosis.formats import read_oom
from dashlab.records.errors import InputError
from dashlab.records.sizes import GIB, MIB
from tests.support.samples import FRAGMENTED


def prefixed(prefix, suffix=""):
    return lambda text: "\n".join(f"{prefix}{line}{suffix}" for line in textwrap.wrap(text, 47))


AS_PASTED = {
    "alone": str,
    "in a log": lambda text: (
        f"epoch 3: 4.00 GiB free\nTraceback (most recent call last):\n  x = f(x)\n{text}\nexit 1\n"
    ),
    "wrapped at words": prefixed(""),
    "wrapped anywhere": lambda text: "\r\n".join(text[i : i + 31] for i in range(0, len(text), 31)),
    "coloured": lambda text: " ".join(f"\x1b[1;31m{word}\x1b[0m" for word in text.split(" ")),
    "by rank": prefixed("[rank3]: "),
    "timestamped": prefixed("2031-01-02 03:04:05,678 ERROR "),
    "in a box": prefixed("│ ", " │"),
    "inside JSON": lambda text: json.dumps({"error": text}),
    "upper case": str.upper,
    "by Ray": prefixed("\x1b[36m(Worker pid=41)\x1b[0m ERROR 06-09 06:57:48 [worker.py:58] "),
    "by srun": prefixed(" 3: "),
    "by Compose": prefixed("trainer-1  | "),
    "by Rich": prefixed("[12:00:01] ERROR    ", "   train.py:88"),
    "quoted": prefixed("> "),
    "with decimal commas": lambda text: re.sub(r"(\d)\.(\d\d )", r"\1,\2", text),
}


@pytest.mark.parametrize("pasted", AS_PASTED.values(), ids=AS_PASTED)
def test_every_known_message_is_read_correctly(shared, pasted):
    examples = json.loads((shared / "oom-messages.json").read_text())["examples"]
    assert len(examples) == 14
    for example in examples:
        message, fields, derived = read_oom(pasted(example["message"])), example["fields"], example["derived"]
        expected = {f"{name}_bytes": fields[name] for name in ("requested", "total", "free", "allocated", "allowed")}
        expected |= {f"{name}_bytes": fields[name] for name in ("private_pools", "this_process")}
        expected |= {"reserved_bytes": derived.get("reserved"), "cached_bytes": derived.get("cached_unused")}
        expected |= {"outside_bytes": derived.get("outside_allocator")}
        assert {name: getattr(message, name) for name in expected} == pytest.approx(expected, abs=2), example["id"]
        assert (message.backend, message.device) == (fields["backend"], fields["device"]), example["id"]
        assert [vars(process) for process in message.processes] == fields["listed_processes"]
        assert diagnose(message).name == example["diagnosis"], example["id"]
        assert card_picture(message).layout.height


def test_a_setting_cannot_help_a_full_card():
    text = "CUDA out of memory. Tried to allocate 1500.00 MiB (GPU 0; 7000.00 MiB total capacity; 6200.00 MiB already "
    diagnosis = diagnose(read_oom(f"{text}allocated; 410.00 MiB free; 6320.00 MiB reserved in total by PyTorch)"))
    assert (diagnosis.name, diagnosis.short_by_bytes) == ("truly_full", 970 * MIB)
    assert "No allocator setting can help" in diagnosis.next_steps[0]


@pytest.mark.parametrize(
    ("allocated_gib", "name", "short_gib"), [(11, "truly_full", 1), (6, "insufficient_information", None)]
)
def test_a_cache_of_unknown_size_is_not_taken_for_an_empty_one(allocated_gib, name, short_gib):
    message = read_oom(
        "Allocation on device 0 would exceed allowed memory. (out of memory)\n"
        f"Currently allocated : {allocated_gib} GiB\nRequested : 2.00 GiB\n"
        "Device limit : 12.00 GiB\nFree (according to CUDA): 0 bytes"
    )
    diagnosis = diagnose(message)
    assert (diagnosis.name, diagnosis.short_by_bytes) == (name, short_gib and short_gib * GIB)
    assert card_picture(message).data[0].name.startswith("cached or outside the allocator")


def test_the_command_names_the_gpu_and_the_other_errors(cli, tmp_path):
    (tmp_path / "log").write_text(f"{FRAGMENTED}\n{FRAGMENTED.replace('GPU 1', 'GPU 2').replace('3.00', '1.50')}")
    expected = "The figures are for GPU 1. The log has 1 other out-of-memory error (GPU 2 asking for 1,536 MiB)"
    assert expected in cli("oom", tmp_path / "log")[1]


@pytest.mark.parametrize("protocol", range(6))
def test_a_snapshot_given_to_oom_is_sent_to_inspect(cli, tmp_path, protocol):
    (tmp_path / "file").write_bytes(pickle.dumps({"segments": []}, protocol))
    status, _, errors = cli("oom", tmp_path / "file")
    assert (status, "'dashlab inspect'" in errors) == (2, True)


@pytest.mark.parametrize("start", ["", "computing\nloss\n", "step\n" * 500_000], ids=["bare", "like a pickle", "long"])
def test_a_log_given_to_inspect_is_sent_to_oom(tmp_path, start):
    (tmp_path / "log").write_text(start + FRAGMENTED)
    with pytest.raises(InputError, match="'dashlab oom'"):
        open_file(tmp_path / "log", "log")


def test_expandable_segments_are_suggested_only_where_they_may_be_off(cli, tmp_path):
    def suggests(log, *flags):
        (tmp_path / "log").write_text(log)
        return "try PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True" in cli("oom", tmp_path / "log", *flags)[1]

    assert suggests(FRAGMENTED)
    assert not suggests(FRAGMENTED, "--alloc-conf", "expandable_segments:True")
    assert not suggests(f"+ export PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True\n{FRAGMENTED}")
    assert not suggests(f"UserWarning: expandable_segments not supported on this platform\n{FRAGMENTED}")


def test_of_several_errors_the_first_with_figures_is_read():
    message = read_oom(f"CUDA error: out of memory\n{FRAGMENTED}\n{FRAGMENTED.replace('3.00', '9.00')}")
    assert (message.requested_bytes, message.device, message.messages) == (3 * GIB, 1, 3)


def test_torchs_own_memory_summary(monkeypatch):
    class Stats(dict):
        def __missing__(self, key):
            return 0

    sizes = {"allocated_bytes": 5 * GIB, "reserved_bytes": 9 * GIB, "inactive_split_bytes": 3 * GIB}
    stats = Stats({f"{name}.all.{which}": size for name, size in sizes.items() for which in ("current", "peak")})
    stats.update(num_ooms=1, num_alloc_retries=2)
    monkeypatch.setattr(torch.cuda.memory, "memory_stats", lambda device: stats)
    message = read_oom(torch.cuda.memory_summary(0))
    assert [message.allocated_bytes, message.reserved_bytes, message.stranded_bytes] == list(sizes.values())
    assert diagnose(message).name == "fragmentation"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_standard_input(cli, monkeypatch, encoding):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(FRAGMENTED.encode(encoding))))
    result = json.loads(cli("oom", "-", "--json")[1])
    assert (result["diagnosis"], result["requested_bytes"]) == ("fragmentation", 3 * GIB)


@pytest.mark.parametrize("text", ["", "except torch.OutOfMemoryError:", "PYTORCH_ALLOC_CONF=expandable_segments:True"])
def test_other_text_is_refused(text):
    with pytest.raises(InputError, match="Found no out-of-memory"):
        read_oom(text)
