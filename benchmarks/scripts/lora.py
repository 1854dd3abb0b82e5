"""Trains LoRA adapters on a float16 model with eager attention, or on a 4-bit one with the memory-efficient kernel."""

import argparse
from functools import partial
from typing import Any

import torch
from peft import LoraConfig, get_peft_model, prepare_model_for_kbit_training
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

torchs_attention = functional.scaled_dot_product_attention


def attention_with_repeated_heads(q: Tensor, k: Tensor, v: Tensor, enable_gqa: bool = False, **options: Any) -> Tensor:
    """The memory-efficient kernel takes no grouped heads before torch 2.14."""
    group = q.size(1) // k.size(1)
    if group > 1:
        k, v = k.repeat_interleave(group, 1), v.repeat_interleave(group, 1)
    return torchs_attention(q, k, v, **options)


def load(name: str, in_4_bits: bool) -> nn.Module:
    from_pretrained = partial(AutoModelForCausalLM.from_pretrained, name, dtype=torch.float16, use_kernels=False)
    if not in_4_bits:
        return from_pretrained(attn_implementation="eager").cuda()
    functional.scaled_dot_product_attention = attention_with_repeated_heads
    nf4 = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=torch.float16)
    return prepare_model_for_kbit_training(from_pretrained(quantization_config=nf4, device_map={"": 0}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--nf4", action="store_true")
    options = parser.parse_args()
    model = load(options.model, options.nf4)
    model.config.use_cache = False
    targets = ["q_proj", "k_proj", "v_proj", "o_proj"]
    model = get_peft_model(model, LoraConfig(r=32, lora_alpha=64, target_modules=targets, task_type="CAUSAL_LM"))
    model.gradient_checkpointing_enable({"use_reentrant": False})
    model.enable_input_require_grads()
    model.train()
    print("allocated after loading:", torch.cuda.memory_allocated())

    optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad])
    ids = torch.randint(model.config.vocab_size, (1, 2048), device="cuda")
    with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):
        for _ in range(3):
            optimizer.zero_grad()
            torch.cuda.reset_peak_memory_stats()
            output = model(input_ids=ids, labels=ids)
            forward_peak = torch.cuda.max_memory_allocated()
            output.loss.backward()
            optimizer.step()
            del output
    print("peak allocated in forward:", forward_peak)
    print("peak allocated:", torch.cuda.max_memory_allocated())
    print("peak reserved:", torch.cuda.max_memory_reserved())


if __name__ == "__main__":
    main()
