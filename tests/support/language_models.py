"""Tiny configs of models that can generate, and runs of them."""

import json

from dashlab.records.shapes import ShapeStream
from dashlab.records.specs import Record

_DECODER = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 500,
}
CONFIGS = {
    "llama": _DECODER,
    "mistral": _DECODER | {"sliding_window": 16},
    "mamba": {"hidden_size": 32, "num_hidden_layers": 1, "vocab_size": 500},
    "gpt2": {"n_embd": 32, "n_layer": 1, "n_head": 2, "n_positions": 32, "vocab_size": 500},
    "bert": _DECODER | {"architectures": ["BertForMaskedLM"]},
    # Its last token is forced, and so takes another path.
    "bart": {
        "architectures": ["BartForConditionalGeneration"],
        "d_model": 32,
        **dict.fromkeys(["encoder_layers", "decoder_layers"], 1),
        **dict.fromkeys(["encoder_attention_heads", "decoder_attention_heads"], 2),
        **dict.fromkeys(["encoder_ffn_dim", "decoder_ffn_dim"], 32),
        "vocab_size": 500,
    },
}


def config_file(folder, family, **changes):
    path = folder / f"{family}.json"
    path.write_text(json.dumps({"model_type": family} | CONFIGS[family] | changes))
    return str(path)


def generation(model, shapes, **settings):
    stream = shapes if isinstance(shapes, ShapeStream) else ShapeStream({k: str(v) for k, v in shapes.items()})
    return Record(str(model), stream, **({"generate": True, "predict": True, "dtype": "bfloat16"} | settings))
