"""An assumption that could change the verdict is in the headline."""

import pytest

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.findings import headline
from tests.support.scripts import OPENING, run_script, write_script

SELECTS = "kept = torch.rand(2**30, device=device)\nkept = (kept > 0.5).nonzero(), kept.clone(), kept.clone()\n"


@pytest.mark.parametrize(
    ("code", "target", "ending"),
    [
        ("print(model(batch(4)).sum().item())", "t4", "."),
        (SELECTS, "h100", "."),
        (SELECTS, "t4", "taken at its largest (train.py:7), so the real need may be less."),
        (
            "with torch.cuda.graph(torch.cuda.CUDAGraph()): model(batch(4))",
            "t4",
            "CUDA graphs are not covered (train.py:6), so the real need may differ.",
        ),
    ],
)
def test_the_headline_names_only_what_could_change_the_verdict(runner, tmp_path, code, target, ending):
    run = run_script(runner, write_script(tmp_path, OPENING, code), predict=True, target=target)
    sentence = headline(AnalysedRun(run))
    assert run.assumptions
    assert sentence.endswith(ending)
    assert ("real need" in sentence) == (ending != ".")
