"""Loads a mixture of experts, whose weights are joined on the GPU, and samples from it."""

import os
import tempfile

import torch
from transformers import AutoModelForCausalLM, MixtralConfig

os.environ["HF_DEACTIVATE_ASYNC_LOAD"] = "1"  # so that a real load takes the same order each time
config = MixtralConfig(vocab_size=32000, hidden_size=512, intermediate_size=1024, num_hidden_layers=2)
with tempfile.TemporaryDirectory() as folder:
    AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder, max_shard_size="20MB")
    model = AutoModelForCausalLM.from_pretrained(
        folder, device_map="cuda", experts_implementation="grouped_mm", use_kernels=False
    )
ids = torch.full((8, 200), 5).cuda()
model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=4, do_sample=True, top_p=0.9, pad_token_id=0)
