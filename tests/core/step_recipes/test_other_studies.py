"""The other questions to a model get a right answer or a refusal under the recipes."""

from dataclasses import replace

import pytest

from dashlab.features.fusion.engine.capture import CaptureFusion, capture_fusion
from dashlab.features.sizing.engine.fit import find_largest
from dashlab.features.sizing.engine.shape_inference import infer_shapes
from dashlab.features.sizing.records import Fit, InferShapes
from dashlab.features.strategies.engine.measuring import TimeStrategies, time_strategies
from dashlab.records.errors import InputError
from dashlab.records.placement import AllocatorChoice
from dashlab.records.sizes import GIB
from dashlab.records.specs import Record
from dashlab.records.tasks import no_progress
from tests.core.step_recipes.running import predicted, training


def test_fit_under_fsdp_finds_a_size_that_fits_while_the_next_does_not():
    choice, recipes = AllocatorChoice(capacity_bytes=GIB), {"gpus": 2, "parallel": "fsdp"}
    largest = find_largest(Fit(training("matmul_relu", **recipes), "rows", choice, 2**16), no_progress).largest
    runs = [predicted("matmul_relu", {"rows": rows}, choice=choice, **recipes) for rows in (largest, largest + 2**16)]
    assert [run.summary.ooms > 0 for run in runs] == [False, True]


def test_shapes_are_those_of_the_model_itself():
    plain = training("branching", predict=False, target="")
    changed = replace(plain, accumulate=4, gpus=2, parallel="fsdp", chunked_loss=True, checkpoint=True, lora=4)
    own, under_recipes = (infer_shapes(InferShapes(run), no_progress) for run in (plain, changed))
    assert own.layers
    assert under_recipes.layers == own.layers
    assert "without adapters" in str(under_recipes.warnings[-1])


@pytest.mark.parametrize(("study", "task"), [(capture_fusion, CaptureFusion), (time_strategies, TimeStrategies)])
def test_studies_of_the_compiler_refuse_generation(study, task):
    with pytest.raises(InputError, match="cannot do so while generating"):
        study(task(Record("decoder", generate=True)), no_progress)
