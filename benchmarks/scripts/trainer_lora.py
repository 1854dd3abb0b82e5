"""Trains LoRA adapters for six steps with transformers' Trainer, on texts of changing length."""

import random
import sys
import tempfile

import torch
from peft import LoraConfig, get_peft_model
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM, Trainer, TrainingArguments


def collate(rows: list[Tensor]) -> dict[str, Tensor]:
    ids = pad_sequence(rows, batch_first=True)
    return {"input_ids": ids, "attention_mask": (ids != 0).long(), "labels": ids.masked_fill(ids == 0, -100)}


model = AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype=torch.bfloat16)
model = get_peft_model(model, LoraConfig(r=16, target_modules="all-linear", task_type="CAUSAL_LM"))
lengths = random.Random(0).choices(range(256, 2048), k=12)
texts = [torch.randint(1, model.config.vocab_size, (length,)) for length in lengths]
with tempfile.TemporaryDirectory() as folder:
    arguments = TrainingArguments(
        folder, per_device_train_batch_size=2, max_steps=6, bf16=True, gradient_checkpointing=True, report_to="none"
    )
    Trainer(model, arguments, data_collator=collate, train_dataset=texts).train()
