"""An ordinary loop over batches of prompts: generate.py CONFIG growing|static BATCH SEQ,SEQ... NEW,NEW..."""

import sys

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM

config, cache, batch = AutoConfig.from_pretrained(sys.argv[1]), sys.argv[2], int(sys.argv[3])
maker = AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM
model = maker.from_config(config, dtype=torch.bfloat16).cuda().eval()
static = {"cache_implementation": "static", "disable_compile": True} if cache == "static" else {}

for seq, new in zip(sys.argv[4].split(","), sys.argv[5].split(","), strict=True):
    tokens = torch.randint(10, config.vocab_size, (batch, int(seq)))
    prompts = {"input_ids": tokens.cuda(), "attention_mask": torch.ones_like(tokens).cuda()}
    model.generate(**prompts, max_new_tokens=int(new), min_new_tokens=int(new), do_sample=False, **static)
    del prompts
