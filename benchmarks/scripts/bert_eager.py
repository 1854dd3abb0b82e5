"""Runs BERT base with its language-model head forward and backward, in float16 with eager attention."""

import torch
from transformers import BertConfig, BertLMHeadModel

config = BertConfig(attn_implementation="eager")
model = BertLMHeadModel(config).half().cuda().train()
ids = torch.randint(config.vocab_size, (8, 512)).cuda()
mask = torch.ones_like(ids)
for _ in range(4):
    torch.cuda.reset_peak_memory_stats()
    model.zero_grad()
    output = model(input_ids=ids, attention_mask=mask)
    output.logits.sum().backward()
print("peak allocated:", torch.cuda.max_memory_allocated())
