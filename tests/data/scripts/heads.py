"""Two steps of training with AdamW, on inputs as each model's processor and collator would give them: heads.py CASE

heads.json holds each case's config, and the peak of requested bytes that this script reached on the stand-in for CUDA.
That cannot run a loss whose sizes depend on values, as those of CTC, detection and placeholders for images do.
"""

import json
import sys
from pathlib import Path

import torch
import transformers


def tokens(*sizes):
    return torch.randint(10, 900, sizes)


def classifier():
    return {"input_ids": tokens(16, 256), "labels": torch.randint(2, (16,))}


def answers():
    return {"input_ids": tokens(16, 256)} | {
        name: torch.randint(256, (16,)) for name in ("start_positions", "end_positions")
    }


def whisper():
    return {"input_features": torch.randn(4, 80, 3000), "labels": tokens(4, 100)}


def images():
    return {"pixel_values": torch.randn(8, 3, 224, 224), "labels": torch.randint(2, (8,))}


def handwriting():
    return {"pixel_values": torch.randn(4, 3, 224, 224), "labels": tokens(4, 32)}


case = json.loads(Path(__file__).with_suffix(".json").read_text())[sys.argv[1]]
config = transformers.AutoConfig.for_model(**case["config"])
model = getattr(transformers, case["class"])(config).cuda().train()
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(2):
    batch = torch.utils._pytree.tree_map(torch.Tensor.cuda, globals()[sys.argv[1]]())
    output = model(**batch)
    output.loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    del batch, output
