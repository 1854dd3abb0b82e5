"""Small torch models to export, each with the sizes to export at and other sizes to try."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional as F


class Example(NamedTuple):
    build: Callable
    inputs: Callable
    dynamic: dict  # the names of the dynamic axes of every input
    shapes: list  # the first is the one exported


class Cnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 8, 3, 2, 1),
            nn.Hardswish(),
            nn.BatchNorm2d(8),
            nn.Conv2d(8, 8, 3, padding=2, dilation=2, groups=4),
            nn.PReLU(8),
        )
        self.down = nn.Sequential(
            nn.MaxPool2d(3, 2, 1),
            nn.Conv2d(8, 8, 3, padding=1, padding_mode="reflect"),
            nn.GroupNorm(2, 8),
            nn.ReLU6(),
            nn.AvgPool2d(3, 1, 1),
            nn.ConvTranspose2d(8, 4, 2, 2),
        )
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(12, 12, 1), nn.Hardsigmoid())
        self.head = nn.Linear(12, 5)
        self.stem[2].running_mean.normal_()

    def forward(self, image):
        skip = self.stem(image)
        x = self.down(skip)
        rows, columns = skip.shape[2] - x.shape[2], skip.shape[3] - x.shape[3]
        x = torch.cat([skip, F.pad(x, [0, columns, 0, rows])], 1)
        x = F.interpolate(x * self.gate(x), scale_factor=2)
        x = F.interpolate(F.silu(x), size=image.shape[2:], mode="bilinear")
        return x, self.head(x.mean((2, 3)))


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.qkv, self.out = nn.LayerNorm(16), nn.Linear(16, 48), nn.Linear(16, 16)
        self.start = nn.Parameter(torch.randn(1, 1, 16))

    def forward(self, x):
        x = torch.cat([self.start.expand(x.shape[0], -1, -1), x], 1)
        batch, length, _ = x.shape
        q, k, v = (part.view(batch, length, 4, 4).transpose(1, 2) for part in self.qkv(self.norm(x)).chunk(3, -1))
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).reshape(batch, length, 16)
        return F.gelu(self.out(x + mixed))[:, 1:] / length


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.gru = nn.LSTM(16, 6, bidirectional=True, batch_first=True), nn.GRU(12, 5, batch_first=True)

    def forward(self, x):
        return self.gru(self.lstm(x)[0])[0]


class Language(nn.Module):
    def __init__(self, kind, **config):
        import transformers

        super().__init__()
        config = transformers.AutoConfig.for_model(kind, vocab_size=50, bos_token_id=0, eos_token_id=0, **config)
        self.model = transformers.AutoModel.from_config(config, attn_implementation="eager")

    def forward(self, tokens, mask):
        return self.model(input_ids=tokens, attention_mask=mask, use_cache=False).last_hidden_state


def tokens(batch, length):
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[0, -2:] = 0
    return torch.randint(50, (batch, length)), mask


def vectors(batch, length):
    return (torch.randn(batch, length, 16),)


def images(batch, height, width):
    return (torch.randn(batch, 3, height, width),)


SEQUENCE = ({0: "batch", 1: "length"}, [(2, 7), (5, 11), (6, 19), (1, 3)])
TINY = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
EXAMPLES = {
    "cnn": Example(
        Cnn, images, {0: "batch", 2: "height", 3: "width"}, [(2, 20, 28), (5, 33, 26), (6, 41, 50), (1, 9, 8)]
    ),
    "encoder": Example(Encoder, vectors, *SEQUENCE),
    "recurrent": Example(Recurrent, vectors, *SEQUENCE),
    "gpt2": Example(lambda: Language("gpt2", **TINY), tokens, *SEQUENCE),
    "bert": Example(lambda: Language("bert", intermediate_size=32, **TINY), tokens, *SEQUENCE),
}


def export(example, path, dynamo, opset=None):
    torch.manual_seed(0)
    model, inputs = example.build().eval(), example.inputs(*example.shapes[0])
    names = [f"input{index}" for index in range(len(inputs))]
    if dynamo:
        dynamic = {"dynamic_shapes": [example.dynamic] * len(inputs), "external_data": False}
    else:
        dynamic = {"dynamic_axes": dict.fromkeys(names, example.dynamic)}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model, inputs, path, input_names=names, dynamo=dynamo, opset_version=opset, verbose=False, **dynamic
        )
    return model
