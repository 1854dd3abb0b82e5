"""Predicting a training step of a model of 7 billion parameters, against importing what that needs."""

import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.report import Ratio
from benchmarks.snapshot import whole_process

ROUNDS = 3
PARAMETERS = 6_738_415_616
CONFIG = {
    "model_type": "llama",
    "hidden_size": 4096,
    "intermediate_size": 11008,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "vocab_size": 32000,
}


def measure() -> Iterator[Ratio]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(CONFIG))
        one_step = ["--train", "--steps", "1", "--dtype", "bfloat16", "--shape", "seq=2048"]
        flags = ["--predict", *one_step, "--json", "--no-cache"]
        predict = [sys.executable, "-m", "dashlab", "run", folder, *flags]
        imports = [sys.executable, "-c", "import torch, transformers"]
        rounds = [(whole_process(predict, folder), whole_process(imports, folder)) for _ in range(ROUNDS)]
    ours, plain = zip(*rounds, strict=True)
    # Weights, gradients and AdamW's two states, at two bytes each.
    assert json.loads(ours[0][2])["peak_requested_bytes"] > 8 * PARAMETERS
    name = "Predicting a 7B training step"
    yield Ratio(f"{name} ÷ importing torch, transformers", median(r[0] for r in ours), median(r[0] for r in plain), 5)
    yield Ratio(f"{name}: memory ÷ 1.5 GiB", max(run[1] for run in ours), 1536, 1, "MiB")
