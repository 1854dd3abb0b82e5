"""Trains LoRA adapters on a Llama that FSDP1 shards. Start it with torchrun."""

import os
import sys
from functools import partial

import torch
import torch.distributed as dist
from peft import LoraConfig, get_peft_model
from torch import nn
from torch.distributed.algorithms._checkpoint import checkpoint_wrapper as checkpointing
from torch.distributed.fsdp import FullyShardedDataParallel
from torch.distributed.fsdp.wrap import CustomPolicy
from transformers import AutoModelForCausalLM
from transformers.models.llama.modeling_llama import LlamaDecoderLayer

TARGETS = ["q_proj", "k_proj", "v_proj", "up_proj", "down_proj", "gate_proj"]


def is_layer(module: nn.Module) -> bool:
    return isinstance(module, LlamaDecoderLayer)


def is_layer_or_adapter(module: nn.Module) -> bool:
    return is_layer(module) or (isinstance(module, nn.Linear) and module.weight.requires_grad)


def main() -> None:
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl")
    model = AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype=torch.bfloat16, use_cache=False, use_kernels=False)
    adapters = LoraConfig(r=64, lora_alpha=16, lora_dropout=0.1, target_modules=TARGETS, task_type="CAUSAL_LM")
    model = get_peft_model(model, adapters, autocast_adapter_dtype=False)  # as the source's peft: bfloat16 adapters
    model = FullyShardedDataParallel(
        model,
        auto_wrap_policy=CustomPolicy(is_layer_or_adapter),
        device_id=torch.cuda.current_device(),
        sync_module_states=True,
    )
    model.enable_input_require_grads()
    reentrant = partial(checkpointing.checkpoint_wrapper, checkpoint_impl=checkpointing.CheckpointImpl.REENTRANT)
    checkpointing.apply_activation_checkpointing(model, reentrant, is_layer)
    optimizer = torch.optim.AdamW(model.parameters())
    model.train()
    torch.cuda.reset_peak_memory_stats()
    for _ in range(3):
        ids = torch.randint(model.config.vocab_size, (1, 2048))
        output = model(ids.cuda(), labels=ids.cuda())
        output.loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        del output
    print("peak allocated:", torch.cuda.max_memory_allocated())
    print("peak reserved:", torch.cuda.max_memory_reserved())
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
