"""Each recipe's flags against an ordinary script on PyTorch's CUDA build, and formulas against tracing."""

import json
import runpy
from dataclasses import replace
from pathlib import Path

import pytest

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.records.shapes import ShapeStream
from tests.core.virtual.marks import holds_figures_of_torch_2_13
from tests.core.weight_recipes.models import LLAMA, run_of, spec_of

SCRIPT = Path(__file__).parents[2] / "data" / "scripts" / "weight_recipes.py"
PEAKS = json.loads(SCRIPT.with_suffix(".json").read_text())


@holds_figures_of_torch_2_13
@pytest.mark.parametrize("name", PEAKS)
def test_flags_allocate_what_a_script_does(tmp_path, name):
    script = runpy.run_path(str(SCRIPT))
    options = script["CASES"][name]
    kind, shape = options.pop("kind"), ShapeStream({key: str(options.pop(key)) for key in ("batch", "seq")})
    config = script["CONFIGS"][kind] | {"architectures": [kind], "quantization_config": options.pop("stated", None)}
    summary = AnalysedRun(run_of(spec_of(tmp_path, config, shape, target="a100-80gb", **options))).summary
    assert summary.peak_allocated_bytes == pytest.approx(PEAKS[name]["allocated"], rel=0.01)


@pytest.mark.parametrize(
    "options",
    [
        {"quantize": "nf4", "autocast": "bfloat16", "train": True, "lora": 4, "optimizer": "adamw-8bit"},
        {"quantize": "int8"},
    ],
    ids=["nf4", "int8"],
)
@pytest.mark.thorough
def test_formulas_give_what_tracing_does(tmp_path, options):
    spec = spec_of(tmp_path, LLAMA, ShapeStream({"seq": "3..300"}, steps=16), **options)
    computed, traced = run_of(spec), run_of(replace(spec, trace_every_step=True))
    assert AnalysedRun(computed).summary.provenance.formulas
    assert computed.trace.size.tolist() == traced.trace.size.tolist()
