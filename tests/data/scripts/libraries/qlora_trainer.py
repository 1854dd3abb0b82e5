"""Trainer on 4-bit weights that compute in float32 under autocast, with accumulation, evaluation and checkpoints."""

import tempfile

from peft import LoraConfig, get_peft_model, prepare_model_for_kbit_training
from transformers import AutoModelForCausalLM, BitsAndBytesConfig, LlamaConfig, Trainer, TrainingArguments

config = LlamaConfig(vocab_size=8000, hidden_size=1024, intermediate_size=4096, num_hidden_layers=2)
rows = [{"input_ids": [5] * 512, "labels": [5] * 512}] * 16
with tempfile.TemporaryDirectory() as folder:
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    quantization = BitsAndBytesConfig(load_in_4bit=True)
    model = AutoModelForCausalLM.from_pretrained(
        folder, quantization_config=quantization, device_map={"": 0}, use_kernels=False
    )
    model = get_peft_model(prepare_model_for_kbit_training(model), LoraConfig(r=128, task_type="CAUSAL_LM"))
    arguments = TrainingArguments(
        folder,
        max_steps=2,
        per_device_train_batch_size=4,
        gradient_accumulation_steps=2,
        fp16=True,
        optim="paged_adamw_8bit",
        eval_strategy="epoch",
        save_steps=1,
        report_to="none",
    )
    Trainer(model, arguments, train_dataset=rows, eval_dataset=rows, compute_metrics=lambda _: {"score": 1}).train()
