"""Loads a model straight to the GPU, reads a prompt of nine tokens and takes one cached step."""

import sys

import torch
from transformers import AutoModelForCausalLM

model = AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype=torch.bfloat16, device_map="cuda:0", use_kernels=False)
print("allocated after loading:", torch.cuda.memory_allocated())
mask = torch.ones(1, 10, dtype=torch.long, device="cuda")
with torch.inference_mode():
    output = model(torch.arange(9)[None].cuda(), attention_mask=mask[:, :9], use_cache=True)
    token = output.logits[:, -1].argmax(-1, keepdim=True)
    output = model(token, attention_mask=mask, past_key_values=output.past_key_values, use_cache=True)
print("peak allocated:", torch.cuda.max_memory_allocated())
