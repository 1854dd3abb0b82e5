"""LoRA on 8-bit weights, with an 8-bit optimizer."""

import tempfile

import bitsandbytes as bnb
import torch
from peft import LoraConfig, get_peft_model, prepare_model_for_kbit_training
from transformers import AutoModelForCausalLM, BitsAndBytesConfig, Qwen2Config

config = Qwen2Config(
    vocab_size=8000, hidden_size=1024, intermediate_size=4096, num_hidden_layers=2, num_key_value_heads=8
)
with tempfile.TemporaryDirectory() as folder:
    AutoModelForCausalLM.from_config(config, dtype=torch.float16).save_pretrained(folder)
    quantization = BitsAndBytesConfig(load_in_8bit=True)
    model = AutoModelForCausalLM.from_pretrained(
        folder, quantization_config=quantization, device_map="auto", use_kernels=False
    )
model = prepare_model_for_kbit_training(model, use_gradient_checkpointing=False)
model = get_peft_model(model, LoraConfig(r=64, target_modules="all-linear")).train()
optimizer = bnb.optim.AdamW8bit([parameter for parameter in model.parameters() if parameter.requires_grad])
for length in (300, 500):
    ids = torch.ones(4, length, dtype=torch.long).cuda()
    model(input_ids=ids, labels=ids).loss.backward()
    optimizer.step()
    optimizer.zero_grad()
