"""Ordinary scripts for LoRA, quantized weights and the optimizers, which use nothing of dashlab's.

Give it the name of a case. The JSON file beside it holds the peaks of each case's whole process, from PyTorch 2.13's
CUDA build on a stand-in driver for an A100, which is not a GPU.
"""

import sys
import tempfile

import torch
import transformers

LAYERS = {"hidden_size": 512, "intermediate_size": 2048, "num_hidden_layers": 2, "num_attention_heads": 8}
CONFIGS = {
    "LlamaForCausalLM": LAYERS | {"model_type": "llama", "vocab_size": 2000, "num_key_value_heads": 2},
    "GPT2LMHeadModel": {"model_type": "gpt2", "vocab_size": 2000, "n_embd": 512, "n_layer": 2, "n_head": 8},
    "BertForSequenceClassification": LAYERS | {"model_type": "bert", "vocab_size": 2000},
}
DOUBLE_QUANTIZED = {
    "quant_method": "bitsandbytes",
    "load_in_4bit": True,
    "bnb_4bit_quant_type": "nf4",
    "bnb_4bit_use_double_quant": True,
    "bnb_4bit_compute_dtype": "bfloat16",
    "llm_int8_skip_modules": ["lm_head", "model.layers.1.mlp"],
}
LLAMA = {"kind": "LlamaForCausalLM", "batch": 2, "seq": 512, "dtype": "bfloat16"}
TRAIN = LLAMA | {"train": True}
# Apart from the model and its shape, each key is named as dashlab's option is.
CASES = {
    "lora": TRAIN | {"lora": 64},
    "lora on two layers, checkpointed": TRAIN | {"lora": 16, "lora_targets": "q_proj,v_proj", "checkpoint": True},
    "lora on gpt-2": TRAIN | {"kind": "GPT2LMHeadModel", "lora": 16, "dtype": "float32", "autocast": "float16"},
    "lora on a classifier": TRAIN | {"kind": "BertForSequenceClassification", "lora": 16},
    "nf4": LLAMA | {"quantize": "nf4"},
    "nf4 on gpt-2": LLAMA | {"kind": "GPT2LMHeadModel", "quantize": "nf4", "batch": 1, "seq": 4},
    "int8": LLAMA | {"quantize": "int8", "dtype": "float16"},
    "nf4 and lora": TRAIN | {"quantize": "nf4", "lora": 16},
    "nf4 and lora, checkpointed under autocast": TRAIN
    | {"quantize": "nf4", "lora": 16, "checkpoint": True, "autocast": "bfloat16"},
    "int8 and lora, checkpointed": TRAIN | {"quantize": "int8", "lora": 16, "checkpoint": True},
    "a config's double quantization": TRAIN | {"stated": DOUBLE_QUANTIZED, "lora": 16},
    "adamw-fused": TRAIN | {"optimizer": "adamw-fused", "dtype": "float32", "seq": 16},
    "adamw-8bit": TRAIN | {"optimizer": "adamw-8bit", "dtype": "float32", "seq": 16},
}
QUANTIZATION = {"nf4": {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4"}, "int8": {"load_in_8bit": True}}


def load(case):
    from peft import LoraConfig, get_peft_model, prepare_model_for_kbit_training

    kind, settings = getattr(transformers, case["kind"]), case.get("stated") or QUANTIZATION.get(case.get("quantize"))
    with tempfile.TemporaryDirectory() as folder:
        kind(transformers.AutoConfig.for_model(**CONFIGS[case["kind"]])).save_pretrained(folder)
        quantization = transformers.BitsAndBytesConfig.from_dict(settings) if settings else None
        model = kind.from_pretrained(
            folder, dtype=case["dtype"], quantization_config=quantization, device_map={"": 0}, use_kernels=False
        )
    if settings and case.get("train"):
        model = prepare_model_for_kbit_training(model, use_gradient_checkpointing=False)
    if case.get("checkpoint"):
        model.gradient_checkpointing_enable({"use_reentrant": False})
    if rank := case.get("lora"):
        targets = case["lora_targets"].split(",") if "lora_targets" in case else "all-linear"
        task = "SEQ_CLS" if "Classification" in case["kind"] else "CAUSAL_LM"
        model = get_peft_model(model, LoraConfig(r=rank, target_modules=targets, task_type=task))
    return model


def train(model, ids, case):
    import bitsandbytes

    trained = [weight for weight in model.parameters() if weight.requires_grad]
    if case.get("optimizer") == "adamw-8bit":
        optimizer = bitsandbytes.optim.AdamW8bit(trained)
    else:
        optimizer = torch.optim.AdamW(trained, fused=case.get("optimizer") == "adamw-fused" or None)
    labels = ids[:, 0] % 2 if "Classification" in case["kind"] else ids
    model.config.use_cache = False
    model.train()
    for _ in range(2):
        with torch.autocast("cuda", getattr(torch, case.get("autocast", "float16")), enabled="autocast" in case):
            output = model(input_ids=ids, labels=labels)
        output.loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        del output


def main(case):
    model = load(case)
    ids = torch.randint(2000, (case["batch"], case["seq"])).cuda()
    if case.get("train"):
        train(model, ids, case)
    else:
        with torch.no_grad():
            model(input_ids=ids)


def without_outliers(any_of):
    """The stand-in does no arithmetic, so the 8-bit layers' search for outliers is given its usual answer."""

    def answer(tensor, *args, **kwargs):
        result = any_of(tensor, *args, **kwargs)
        return False if sys._getframe(1).f_globals["__name__"].startswith("bitsandbytes") else result

    return answer


if __name__ == "__main__":
    torch.Tensor.any = without_outliers(torch.Tensor.any)
    main(CASES[sys.argv[1]])
