"""Well-known Hugging Face models, each as the few facts that size it, so that they need no network and no login."""

from typing import Any, NamedTuple


class KnownModel(NamedTuple):
    hub_names: tuple[str, ...]  # the usual one, then others of the same size
    config: dict[str, Any]  # what it leaves out is at transformers' default


def _decoder(
    family: str, *, layers: int, width: int, feed_forward: int, heads: tuple[int, int], words: int, **rest: Any
) -> dict[str, Any]:
    """`heads` counts those of the queries, and those of the keys and values."""
    return {
        "model_type": family.lower(),
        "architectures": [f"{family}ForCausalLM"],
        "dtype": "bfloat16",
        "num_hidden_layers": layers,
        "hidden_size": width,
        "intermediate_size": feed_forward,
        "num_attention_heads": heads[0],
        "num_key_value_heads": heads[1],
        "vocab_size": words,
        "max_position_embeddings": 131_072,
    } | rest


def _llama(size: str, **sizes: Any) -> KnownModel:
    """Llama 3.1 was first published with Meta- before its name."""
    prefixes = ("Llama", "Meta-Llama") if size.startswith("3.1") else ("Llama",)
    names = tuple(f"meta-llama/{prefix}-{size}{tuned}" for prefix in prefixes for tuned in ("", "-Instruct"))
    return KnownModel(names, _decoder("Llama", words=128_256, **sizes))


KNOWN_MODELS = {
    "llama-3.1-8b": _llama("3.1-8B", layers=32, width=4096, feed_forward=14_336, heads=(32, 8)),
    "llama-3.1-70b": _llama("3.1-70B", layers=80, width=8192, feed_forward=28_672, heads=(64, 8)),
    "llama-3.2-1b": _llama("3.2-1B", layers=16, width=2048, feed_forward=8192, heads=(32, 8), tie_word_embeddings=True),
    "qwen2.5-7b": KnownModel(
        ("Qwen/Qwen2.5-7B",),
        _decoder("Qwen2", layers=28, width=3584, feed_forward=18_944, heads=(28, 4), words=152_064),
    ),
    "qwen2.5-1.5b": KnownModel(
        ("Qwen/Qwen2.5-1.5B",),
        _decoder(
            "Qwen2", layers=28, width=1536, feed_forward=8960, heads=(12, 2), words=151_936, tie_word_embeddings=True
        ),
    ),
    "mistral-7b": KnownModel(
        ("mistralai/Mistral-7B-v0.1",),
        _decoder("Mistral", layers=32, width=4096, feed_forward=14_336, heads=(32, 8), words=32_000)
        | {"max_position_embeddings": 32_768, "sliding_window": 4096},
    ),
    # transformers' defaults for these three types are these very models.
    "gpt2": KnownModel(("openai-community/gpt2",), {"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"]}),
    "bert-base": KnownModel(
        ("google-bert/bert-base-uncased", "bert-base-uncased"),
        {"model_type": "bert", "architectures": ["BertForMaskedLM"]},
    ),
    "vit-base": KnownModel(
        ("google/vit-base-patch16-224",),
        {"model_type": "vit", "architectures": ["ViTForImageClassification"], "num_labels": 1000},
    ),
    "t5-base": KnownModel(
        ("google-t5/t5-base",),
        {
            "model_type": "t5",
            "architectures": ["T5ForConditionalGeneration"],
            "num_layers": 12,
            "d_model": 768,
            "d_ff": 3072,
            "num_heads": 12,
            "decoder_start_token_id": 0,
        },
    ),
    "whisper-small": KnownModel(
        ("openai/whisper-small",),
        {
            "model_type": "whisper",
            "architectures": ["WhisperForConditionalGeneration"],
            "d_model": 768,
            "encoder_layers": 12,
            "decoder_layers": 12,
            "encoder_attention_heads": 12,
            "decoder_attention_heads": 12,
            "encoder_ffn_dim": 3072,
            "decoder_ffn_dim": 3072,
        },
    ),
}
WELL_KNOWN = tuple(KNOWN_MODELS)


def known_model(name: str) -> KnownModel | None:
    """By its short name or a name on the Hub, in any case."""
    for short, model in KNOWN_MODELS.items():
        if name.lower() in (short, *map(str.lower, model.hub_names)):
            return model
    return None
