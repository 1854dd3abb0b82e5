"""An ordinary fine-tuning loop, for the recipes that change its step: step_recipes.py CONFIG WORD..."""

import contextlib
import sys

import torch
import torch.distributed as dist
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.nn.parallel import DistributedDataParallel
from transformers import AutoConfig, AutoModelForCausalLM

from dashlab import chunk_loss

config, words = AutoConfig.from_pretrained(sys.argv[1]), sys.argv[2:]
micro_batches = 6 if "accumulate" in words else 1
model = AutoModelForCausalLM.from_config(config, dtype=torch.float32 if "autocast" in words else torch.bfloat16).train()
layers = model.model.layers
if "fsdp" not in words:
    model.cuda()
if "checkpoint" in words:
    model.gradient_checkpointing_enable({"use_reentrant": False})
if "lora" in words:
    from peft import LoraConfig, get_peft_model

    model = get_peft_model(model, LoraConfig(r=16, target_modules="all-linear"))
if "chunked" in words:
    chunk_loss(model.get_output_embeddings())
if "compile" in words and "fsdp" in words:
    for layer in layers:
        layer.compile(dynamic=False)
elif "compile" in words:
    model = torch.compile(model, dynamic=False)
if "ddp" in words:
    dist.init_process_group("nccl")
    model = DistributedDataParallel(model, device_ids=[0])
if "fsdp" in words:
    dist.init_process_group("nccl")
    policy = MixedPrecisionPolicy(torch.bfloat16, torch.float32) if "autocast" in words else MixedPrecisionPolicy()
    for part in [*layers, model]:
        fully_shard(part, mp_policy=policy)
optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], lr=1e-4)

for _ in range(2):
    for index in range(micro_batches):
        tokens = torch.randint(config.vocab_size, (4, 512)).cuda()
        is_last = index == micro_batches - 1
        with model.no_sync() if "ddp" in words and not is_last else contextlib.nullcontext():
            with torch.autocast("cuda", torch.bfloat16, enabled="autocast" in words):
                output = model(input_ids=tokens, labels=tokens, use_cache=False)
            (output.loss / micro_batches).backward()
        del output
    optimizer.step()
    optimizer.zero_grad()
