"""Trains a small network on several GPUs through a library. Trainer and Lightning save it if given a folder.

torchrun --nproc_per_node=4 parallel_libraries.py trainer-fsdp [FOLDER]
"""

import sys
import tempfile

import torch
from torch import nn

library, _, strategy = sys.argv[1].partition("-")
saves = len(sys.argv) > 2
folder = sys.argv[2] if saves else tempfile.mkdtemp()
rows = [{"features": torch.ones(64, 512)} for _ in range(48)]


class Block(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(512, 4096), nn.GELU(), nn.Linear(4096, 512))


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks, self.head = nn.Sequential(Block(), Block()), nn.Linear(512, 3000)

    def forward(self, features):
        return {"loss": self.head(self.blocks(features)).mean()}


if library == "trainer":
    from transformers import Trainer, TrainingArguments

    sharding = {"fsdp": True, "fsdp_config": {"transformer_layer_cls_to_wrap": ["Block"]}}
    arguments = TrainingArguments(
        folder,
        per_device_train_batch_size=4,
        num_train_epochs=1,
        bf16=True,
        save_strategy="epoch" if saves else "no",
        **(sharding if strategy == "fsdp" else {"ddp_find_unused_parameters": False}),
    )
    Trainer(Network(), arguments, train_dataset=rows).train()

elif library == "accelerate":
    from accelerate import Accelerator, FullyShardedDataParallelPlugin

    plugin = FullyShardedDataParallelPlugin(
        auto_wrap_policy="transformer_based_wrap", transformer_cls_names_to_wrap=["Block"], use_orig_params=True
    )
    accelerator = Accelerator(mixed_precision="bf16", fsdp_plugin=plugin if strategy == "fsdp" else None)
    model = Network()
    model, optimizer, loader = accelerator.prepare(
        model, torch.optim.AdamW(model.parameters()), torch.utils.data.DataLoader(rows, batch_size=4)
    )
    for batch in loader:
        accelerator.backward(model(**batch)["loss"])
        optimizer.step()
        optimizer.zero_grad()

else:
    import lightning

    class Training(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.network = Network()

        def training_step(self, batch):
            loss = self.network(**batch)["loss"]
            self.log("loss", loss, sync_dist=True)
            return loss

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    trainer = lightning.Trainer(
        devices=4, strategy=strategy, max_epochs=1, logger=False, enable_checkpointing=saves, default_root_dir=folder
    )
    trainer.fit(Training(), torch.utils.data.DataLoader(rows, batch_size=4))
