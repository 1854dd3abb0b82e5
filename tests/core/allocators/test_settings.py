import json
import subprocess
import sys

import pytest

from dashlab.allocators.settings import parse_alloc_conf, parse_torch_version
from dashlab.records.errors import InputError
from dashlab.records.sizes import MIB

# The keys that a CPU build of torch parses too, so that it can be asked.
COMMON = [
    *(
        f"max_split_size_mb{rest}"
        for rest in [":32", ":32,", ":20", ":19", ":32.5", ":32abc", ":-1", ":x", ":", "", "=32"]
    ),
    " max_split_size_mb : 64 , expandable_segments : True ",
    "max_split_size_mb:32;expandable_segments:True",
    "max_split_size_mb:10,max_split_size_mb:32",
    "max_split_size_mb:32,large_segment_size_mb:64",
    "max_split_size_mb:16,large_segment_size_mb:12",
    "max_split_size_mb:99999999999999999999999",
    *(f"large_segment_size_mb:{value}" for value in [10, 11, 64]),
    *(f"max_non_split_rounding_mb:{value}" for value in [19, 20, 100]),
    *(f"expandable_segments:{value}" for value in ["True", "False", "true", "1"]),
    *(f"garbage_collection_threshold:{value}" for value in [0, 0.5, ".5", "5e-1", 1, -0.1, "nan", "0.5x"]),
    *(f"roundup_power2_divisions:{value}" for value in [0, 1, 3, 4, "[]", "[4:8,32:2,>:4]", "[4:0]", "[3:2]", "[4:3]"]),
    *(
        f"roundup_power2_divisions:{value}"
        for value in ["[4:8", "[4:8 32:2]", "[>:2]", "[4:8],expandable_segments:True"]
    ),
]
ASK_TORCH = """
import json, sys, torch
def accepts(text):
    torch._C._accelerator_setAllocatorSettings("large_segment_size_mb:20")
    try:
        torch._C._accelerator_setAllocatorSettings(text)
    except Exception:
        return False
    return True
print(json.dumps({text: accepts(text) for text in json.load(sys.stdin)}))
"""


def accepts(text, version="2.14"):
    try:
        parse_alloc_conf(text, version)
    except InputError:
        return False
    return True


def test_it_refuses_what_torch_refuses():
    answer = subprocess.run([sys.executable, "-c", ASK_TORCH], input=json.dumps(COMMON), capture_output=True, text=True)
    assert {text: accepts(text) for text in COMMON} == json.loads(answer.stdout)


@pytest.mark.parametrize(
    ("text", "accepted"),
    [
        ("", True),
        ("no_such_key:1", False),
        ("Expandable_Segments:True", False),
        ("large_block_placement:first_fit", False),
        ("backend:native", True),
        ("backend:other", False),
        ("per_process_memory_fraction:1", True),
        ("per_process_memory_fraction:1.1", False),
        ("pinned_num_register_threads:128,pinned_use_cuda_host_register:True", True),
        ("pinned_num_register_threads:256", False),
        ("pinned_num_register_threads:3", False),
        ("pinned_reserve_segment_size_mb:0", False),
        ("release_lock_on_cudamalloc:yes", False),
    ],
)
def test_keys_that_only_a_cuda_build_knows(text, accepted):
    assert accepts(text) == accepted


def test_a_key_needs_the_version_that_added_it():
    assert [accepts("throw_on_cudamalloc_oom:True", version) for version in ("2.11", "2.12")] == [False, True]


def test_a_misspelt_key_gets_a_suggestion():
    with pytest.raises(InputError, match="did you mean expandable_segments"):
        parse_alloc_conf("expandable_segment:True")


def test_bands_between_named_entries_stay_off():
    rounded = parse_alloc_conf("roundup_power2_divisions:[4:8,32:2,>:4]").round_request
    assert [rounded(size * MIB + 1) / MIB for size in (2, 4, 32, 64)] == [2.25, 4.5, 48, 80]
    assert rounded(16 * MIB + 1) == 16 * MIB + 512


def test_torch_versions():
    assert [parse_torch_version(text) for text in ("2.13.0+cpu", "2.4", "1.13.1")] == ["2.13", "2.11", "2.11"]
    with pytest.raises(InputError, match="no allocator model"):
        parse_torch_version("3.0")
