"""What each kind of message is said to mean, on the command line and on the page."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dashlab.features.diagnosis.analysis.oom import diagnose
from dashlab.features.diagnosis.charts.card import card_picture
from dashlab.features.diagnosis.formats import read_oom
from dashlab.records.sizes import GIB, KIB, MIB
from tests.support.site import open_site


def as_torch_prints(size):
    name, unit = next((pair for pair in [("GiB", GIB), ("MiB", MIB), ("KiB", KIB)] if size > pair[1]), ("bytes", 1))
    return f"{size / unit:.2f} {name}" if unit > 1 else f"{size:.0f} bytes"


def error(asked, total, free, allocated, cached, more="", backend="CUDA"):
    """Sizes are in MiB."""
    asked, total, free, allocated, cached = (as_torch_prints(n * MIB) for n in (asked, total, free, allocated, cached))
    return (
        f"{backend} out of memory. Tried to allocate {asked}. GPU 0 has a total capacity of {total} of which {free} is "
        f"free. {more}Of the allocated memory {allocated} is allocated by PyTorch, and {cached} is reserved by PyTorch "
        "but unallocated."
    )


def explain(text):
    return diagnose(read_oom(text))


def advice(text):
    return " ".join(explain(text).next_steps)


FAULTS = {
    "full-card": ("truly_full", "Use less", {"allocated_bytes": 14.6 * GIB, "total_bytes": 14.75 * GIB}),
    "hip-cap": ("memory_fraction_cap", "set_per_process_memory_fraction", {"allowed_bytes": 1.05 * GIB}),
    "xpu": ("refused_despite_free_memory", "under 4 GiB", {"total_bytes": 15.11 * GIB, "allocated_bytes": 0}),
    "npu": ("other_process", "npu-smi", {"free_bytes": 19.52 * MIB, "reserved_bytes": 10.65 * GIB, "device": 0}),
    "mps": ("truly_full", "HIGH_WATERMARK", {"allowed_bytes": 18.13 * GIB, "other_allocations_bytes": 2.41 * MIB}),
    "host": ("host_memory", "RAM", {"requested_bytes": 116813856768}),
    "cut-short": ("insufficient_information", "whole message", {"total_bytes": 44.53 * GIB, "free_bytes": 448 * KIB}),
    "two-summaries": ("insufficient_information", "Use less", {"device": 1, "allocated_bytes": 15046 * MIB}),
}


@pytest.mark.parametrize("name", FAULTS)
def test_the_command_and_the_page_agree_on_real_logs(cli, runner, monkeypatch, tmp_path, shared, name):
    path, (diagnosis, step, figures) = shared / "faults" / f"oom-{name}.log", FAULTS[name]
    result = json.loads(cli("oom", path, "--json")[1])
    assert result["diagnosis"] == diagnosis
    assert {key: result[key] for key in figures} == {key: round(size) for key, size in figures.items()}
    assert step in " ".join(result["next_steps"])
    if result["backend"] != "CUDA":
        assert not any("nvidia" in step or "cuda" in step.lower() for step in result["next_steps"])

    page = open_site(runner, monkeypatch, tmp_path, page="oom").text_area[0].set_value(path.read_text()).run()
    assert not page.exception
    shown = " ".join(" ".join(element.value for element in page.markdown).replace("\\", "").split())
    badge = diagnosis.replace("_", " ").capitalize()
    assert all(text in shown for text in (badge, result["text"], *result["next_steps"]))


OTHER = "Process 7 has 2.00 GiB memory in use. Including non-PyTorch memory, this process has 3.90 GiB memory in use. "
VERDICTS = {
    "a small request on a full card": (error(2, 81000, 1, 80000, 300), "truly_full"),
    "just under 2% cached": (error(20, 10000, 1, 9300, 180), "truly_full"),
    "just over 2% cached": (error(20, 10000, 1, 9300, 220), "fragmentation"),
    "spilled, with a cache": (error(20, 8192, 0, 14000, 900), "truly_full"),
    "spilled, with free memory": (error(20, 8192, 2000, 14000, 10), "truly_full"),
    "a context on 2 GiB": (error(20, 2048, 0, 900, 10), "truly_full"),
    "a context on 4 GiB": (error(32, 4096, 10, 2600, 2), "truly_full"),
    "a context on 6 GiB": (error(32, 6144, 10, 4200, 2), "truly_full"),
    "the same share of 8 GiB": (error(32, 8192, 10, 5600, 2), "other_process"),
    "a named process on 6 GiB": (error(32, 6144, 10, 3700, 2, OTHER), "other_process"),
    "most of 6 GiB": (error(32, 6144, 10, 1500, 2), "other_process"),
    "a cap that was far off": (error(2, 81000, 70000, 900, 10, "2.00 GiB allowed; "), "refused_despite_free_memory"),
    "cut after the tensors": (error(2, 15104, 1, 14950, 12).partition(" by PyTorch")[0], "truly_full"),
    "Intel's limit, with a free figure": (error(4096, 15470, 15400, 0, 2, "", "XPU"), "refused_despite_free_memory"),
    "Intel's own words": (
        "Current platform can NOT allocate memory block with size larger than 4GB! Tried to allocate 5.00 GiB",
        "request_exceeds_device",
    ),
    "a capped NPU": (
        "NPU out of memory. Tried to allocate 2.00 GiB (NPU 3; 60.00 GiB total capacity; 29.00 GiB already allocated; "
        "29.00 GiB current active; 30.00 GiB free; 30.00 GiB allowed; 29.10 GiB reserved in total by PyTorch)",
        "memory_fraction_cap",
    ),
    "an older MPS": (
        "MPS backend out of memory (MPS allocated: 5.00 GB, other allocations: 1.50 GB, max allowed: 6.80 GB). Tried "
        "to allocate 512.00 MB on private pool.",
        "truly_full",
    ),
    "MPS with room": (
        "MPS backend out of memory (MPS allocated: 0 bytes, other allocations: 0 bytes, max allowed: 7.00 GB). Tried "
        "to allocate 512 bytes on shared pool.",
        "refused_despite_free_memory",
    ),
    "Metal's largest buffer": ("RuntimeError: Invalid buffer size: 30.00 GB", "request_exceeds_device"),
    "Windows": ("DefaultCPUAllocator: not enough memory: you tried to allocate 4096 bytes.", "host_memory"),
    "NumPy": ("_ArrayMemoryError: Unable to allocate 70.5 GiB for an array", "host_memory"),
    "a fork": ("OSError: [Errno 12] Cannot allocate memory", "host_memory"),
    "Slurm": ("slurmstepd: error: Detected 1 oom_kill event in StepId=5.0.", "host_memory"),
}


@pytest.mark.parametrize(("text", "name"), VERDICTS.values(), ids=VERDICTS)
def test_verdicts(text, name):
    assert explain(text).name == name


@given(total=st.integers(1024, 200_000), share=st.floats(0.51, 2), cached=st.floats(0, 0.4), data=st.data())
def test_tensors_that_fill_most_of_the_card_always_get_the_advice_to_use_less(total, share, cached, data):
    asked = data.draw(st.sampled_from([2, 20, total // 3, total * 2]))
    free = data.draw(st.floats(0, 1)) * max(0, 1 - share - cached) * total
    text = error(asked, total, free, share * total, cached * total)
    assert "Use less" in advice(text)
    assert "Use less" in advice(text.partition(" by PyTorch")[0])


@given(reserved=st.integers(250, 20_000), cached=st.floats(0, 400), under=st.floats(0.01, 1.99))
def test_a_cap_is_found_however_the_figures_were_rounded(reserved, cached, under):
    cap = f"{as_torch_prints((2 * reserved + under) * MIB)} allowed; "
    assert explain(error(2, 81000, 80000 - 2 * reserved, 2 * reserved - cached, cached, cap)).name == (
        "memory_fraction_cap"
    )


def test_a_message_cut_anywhere_keeps_its_figures_and_gets_no_other_cause():
    whole = error(3072, 24207, 1147, 15667, 6902)
    figures = vars(read_oom(whole))
    for end in range(len("CUDA out of memory"), len(whole)):
        message = read_oom(whole[:end])
        assert all(size in (None, figures[key]) for key, size in vars(message).items() if key.endswith("_bytes"))
        assert diagnose(message).name in ("insufficient_information", "fragmentation")
        assert ("no figures" in diagnose(message).text) == ("GiB" not in whole[:end])


def test_a_large_request_on_an_empty_card_is_not_called_a_full_card():
    diagnosis = explain(error(14000, 15360, 13000, 1500, 0))
    assert (diagnosis.name, diagnosis.short_by_bytes) == ("truly_full", pytest.approx(1000 * MIB, abs=11 * MIB))
    assert diagnosis.text.startswith("The card is too small for this request")


@pytest.mark.parametrize(("backend", "variable"), [("HIP", "HIP_"), ("XPU", ""), ("NPU", "NPU_")])
def test_each_device_is_given_its_own_setting(backend, variable):
    assert f"PYTORCH_{variable}ALLOC_CONF=" in advice(error(3072, 24207, 1147, 15667, 6902, backend=backend))


def test_the_picture_of_a_cut_message_does_not_call_the_rest_another_process():
    picture = card_picture(read_oom(error(2, 16384, 1, 16000, 0).partition(" Of the")[0]))
    assert [bar.name for bar in picture.data] == ["in use: 16 GiB", "free: 1 MiB", "asked for: 2 MiB"]
