"""Pretrains Llama 3 8B with FSDP2 and selective checkpointing. Start it with torchrun."""

import argparse
import gc
import itertools
import os
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.nn import functional
from torch.utils.checkpoint import CheckpointPolicy, create_selective_checkpoint_contexts

VOCABULARY, WIDTH, MLP, HEADS, KEY_HEADS, HEAD, LAYERS, LENGTH = 128256, 4096, 14336, 32, 8, 128, 32, 8192


class Norm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(WIDTH))

    def forward(self, x: Tensor) -> Tensor:
        return with_unit_mean_square(x.float()).type_as(x) * self.weight


def with_unit_mean_square(x: Tensor) -> Tensor:
    return x * (x.pow(2).mean(-1, keepdim=True) + 1e-5).rsqrt()


def rotate(q: Tensor, k: Tensor, turns: Tensor) -> list[Tensor]:
    pairs = [torch.view_as_complex(x.float().unflatten(-1, (-1, 2))) for x in (q, k)]
    turned = [torch.view_as_real(pair * turns).flatten(3) for pair in pairs]
    return [x.type_as(q) for x in turned]


def for_every_head(x: Tensor) -> Tensor:
    return x[:, :, :, None].expand(-1, -1, -1, HEADS // KEY_HEADS, -1).flatten(2, 3).transpose(1, 2)


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.query = nn.Linear(WIDTH, WIDTH, bias=False)
        self.key, self.value = (nn.Linear(WIDTH, KEY_HEADS * HEAD, bias=False) for _ in range(2))
        self.out = nn.Linear(WIDTH, WIDTH, bias=False)
        self.gate, self.down = nn.Linear(WIDTH, MLP, bias=False), nn.Linear(MLP, WIDTH, bias=False)
        self.up = nn.Linear(WIDTH, MLP, bias=False)
        self.attention_norm, self.mlp_norm = Norm(), Norm()

    def attention(self, x: Tensor, turns: Tensor) -> Tensor:
        q, k, v = [layer(x).unflatten(-1, (-1, HEAD)) for layer in (self.query, self.key, self.value)]
        q, k = rotate(q, k, turns)
        k, v = for_every_head(k), for_every_head(v)
        mixed = functional.scaled_dot_product_attention(q.transpose(1, 2), k, v, is_causal=True)
        return self.out(mixed.transpose(1, 2).flatten(2))

    def mlp(self, x: Tensor) -> Tensor:
        return self.down(functional.silu(self.gate(x)) * self.up(x))

    def forward(self, x: Tensor, turns: Tensor) -> Tensor:
        x = x + self.attention(self.attention_norm(x), turns)
        return x + self.mlp(self.mlp_norm(x))


class Llama(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(VOCABULARY, WIDTH)
        self.register_buffer("turns", torch.ones(1, LENGTH, 1, HEAD // 2, dtype=torch.complex64))
        self.blocks = nn.ModuleList(Block() for _ in range(LAYERS))
        self.norm, self.head = Norm(), nn.Linear(WIDTH, VOCABULARY, bias=False)

    def forward(self, ids: Tensor) -> Tensor:
        x = self.tokens(ids)
        for block in self.blocks:
            x = block(x, self.turns)
        x = self.norm(x)
        return self.head(x)


def keeping_attention_and_every_other_product() -> Any:
    products = {False: itertools.count(), True: itertools.count()}  # by whether the block is being recomputed

    def policy(context: Any, operator: Any, *args: Any, **kwargs: Any) -> CheckpointPolicy:
        if operator == torch.ops.aten.mm.default:
            keeps = next(products[context.is_recompute]) % 2 == 0
        else:
            keeps = operator == torch.ops.aten._scaled_dot_product_flash_attention.default
        return CheckpointPolicy.MUST_SAVE if keeps else CheckpointPolicy.PREFER_RECOMPUTE

    return create_selective_checkpoint_contexts(policy)


def build(compiled: bool) -> nn.Module:
    with torch.device("meta"):
        model = Llama()
    precision = MixedPrecisionPolicy(param_dtype=torch.bfloat16, reduce_dtype=torch.float32)
    for index, block in enumerate(model.blocks):
        block = checkpoint_wrapper(
            block, context_fn=keeping_attention_and_every_other_product, preserve_rng_state=False
        )
        model.blocks[index] = torch.compile(block, fullgraph=True) if compiled else block
        fully_shard(model.blocks[index], mp_policy=precision, reshard_after_forward=index < LAYERS - 1)
    fully_shard(model, mp_policy=precision, reshard_after_forward=False)
    model.to_empty(device="cuda")
    model.turns.fill_(1)
    for weight in model.parameters():
        nn.init.normal_(weight, std=0.02)
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compile", action="store_true", help="compile each block, and use fused AdamW")
    compiled = parser.parse_args().compile
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
    torch.backends.cuda.enable_cudnn_sdp(False)  # the source's torch did not yet prefer it to flash attention
    gc.disable()
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl")
    model = build(compiled)
    print("reserved after loading:", torch.cuda.max_memory_reserved())
    optimizer = torch.optim.AdamW(model.parameters(), fused=compiled, foreach=not compiled)
    for step in range(4):
        ids, labels = (torch.randint(VOCABULARY, (1, LENGTH)).cuda() for _ in range(2))
        optimizer.zero_grad()
        logits = model(ids)
        loss = functional.cross_entropy(logits.flatten(0, 1).float(), labels.flatten())
        del logits
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
        if step == 0:
            print("peak reserved in the first step:", torch.cuda.max_memory_reserved())
    print("peak reserved:", torch.cuda.max_memory_reserved())
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
