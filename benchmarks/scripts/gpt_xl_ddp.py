"""Trains GPT-2 XL on four GPUs with Lightning's DDP, with the optimizer's defaults of torch 1.12."""

import lightning
import torch
from lightning.pytorch.strategies import DDPStrategy
from torch import Tensor
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset
from transformers import GPT2Config, GPT2LMHeadModel

GPUS, STEPS, BATCH, LENGTH = 4, 3, 6, 1024
CONFIG = GPT2Config(n_layer=48, n_embd=1600, n_head=25, use_cache=False, attn_implementation="eager")


class LanguageModel(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.gpt = GPT2LMHeadModel(CONFIG)
        self.gpt.gradient_checkpointing_enable({"use_reentrant": True})

    def training_step(self, batch: list[Tensor]) -> Tensor:
        ids, mask = batch
        logits = self.gpt(input_ids=ids, attention_mask=mask).logits
        return functional.cross_entropy(logits[:, :-1].flatten(0, 1), ids[:, 1:].flatten())

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), foreach=False)

    def optimizer_zero_grad(self, epoch: int, batch_idx: int, optimizer: torch.optim.Optimizer) -> None:
        optimizer.zero_grad(set_to_none=False)


def main() -> None:
    ids = torch.randint(CONFIG.vocab_size, (GPUS * STEPS * BATCH, LENGTH))
    trainer = lightning.Trainer(
        accelerator="cuda",
        devices=GPUS,
        strategy=DDPStrategy(static_graph=True),
        precision="16-mixed",
        max_epochs=1,
        barebones=True,
    )
    trainer.fit(LanguageModel(), DataLoader(TensorDataset(ids, torch.ones_like(ids)), BATCH))
    print("peak allocated:", torch.cuda.max_memory_allocated())


if __name__ == "__main__":
    main()
