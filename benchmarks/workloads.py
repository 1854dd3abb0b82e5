"""The published workloads that `scripts/` rebuilds, and how to run each."""

from pathlib import Path
from typing import NamedTuple

SCRIPTS = Path(__file__).parent / "scripts"


class Workload(NamedTuple):
    command: str  # a script and its arguments, from the folder of the scripts
    target: str
    gpus: int = 1


# By the id of the published point. Where the source does not give the card or its size, the target is an 80 GB A100.
REBUILT = {
    "rasbt-gpt-fp32": Workload("gpt_stages.py float32", "a100-80gb"),
    "rasbt-gpt-bf16-native": Workload("gpt_stages.py bfloat16", "a100-80gb"),
    "rasbt-gpt-bf16-sdpa": Workload("gpt_stages.py sdpa", "a100-80gb"),
    "rasbt-gpt-bf16-compile-b8": Workload("gpt_stages.py compiled", "a100-80gb"),
    "erees-nanogpt": Workload("gpt_autocast.py", "a100-80gb"),
    "rasbt-vit-fp32-b64": Workload("vit_fabric.py 32-true", "a100-80gb"),
    "rasbt-vit-fp16-autocast-b64": Workload("vit_fabric.py 16-mixed", "a100-80gb"),
    "rasbt-vit-bf16-b64": Workload("vit_fabric.py bf16-true", "a100-80gb"),
    "preflight-gpt2-b8": Workload("second_step.py models/gpt2", "t4"),
    "preflight-resnet50-b32": Workload("second_step.py resnet50", "t4"),
    "fitcheck-lora-qwen-eager": Workload("lora.py models/qwen2.5-1.5b", "t4"),
    "fitcheck-qlora-qwen-sdpa": Workload("lora.py models/qwen2.5-1.5b --nf4", "t4"),
    "optimum-llama2-forward-b32": Workload("llama_tuple_cache.py --batch 32", "a100-80gb"),
    "optimum-llama2-generate-b4": Workload("llama_tuple_cache.py --batch 4 --new-tokens 512", "a100-80gb"),
    "fakegpu-qwen3-8b": Workload("two_tokens.py models/qwen3-8b", "rtx-pro-5000-72gb"),
    "titan-8b-fsdp8": Workload("llama_fsdp2.py", "h100-nvl", gpus=8),
    "titan-8b-fsdp8-compile": Workload("llama_fsdp2.py --compile", "h100-nvl", gpus=8),
    "answerai-lora-fsdp2gpu": Workload("lora_fsdp1.py models/llama-2-7b", "rtx-3090", gpus=2),
    "colossal-gpt2xl-ddp4": Workload("gpt_xl_ddp.py", "a100-40gb", gpus=4),
    "liger-head-and-loss": Workload("head_and_loss.py", "a100-80gb"),
    "hf-bert-fp16-eager": Workload("bert_eager.py", "a100-80gb"),
}

LEFT_OUT = {
    "colossal-gpt2xl-zero3": "It uses DeepSpeed, which is not covered.",
    "peft-llama3b-lora32": "The peak depends on the lengths in a data set, which the source does not give.",
    "xmem-convnext-tiny": "The source gives only NVML's figure, which holds an unknown part of the CUDA context.",
    "torchtune-llama3b-qlora": "It uses torchtune, torchao's NF4 tensors and an attention kernel that is not stated.",
}

# What a source measured, and the name under which a script prints it. NVML also counts what is outside the allocator.
PRINTED_AS = {
    "max_memory_allocated": "peak allocated",
    "max_memory_reserved": "peak reserved",
    "memory_reserved at an epoch's end (equals the peak, as the cache is never emptied)": "peak reserved",
    "memory_allocated at an epoch's end": "allocated at the end",
    "memory_allocated at the start of step 2, with gradients": "allocated between steps",
    "memory_allocated after loading": "allocated after loading",
    "max_memory_allocated in the forward pass": "peak allocated in forward",
    "max_memory_reserved in step 1": "peak reserved in the first step",
    "max_memory_reserved after building the model": "reserved after loading",
}
