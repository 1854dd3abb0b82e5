"""Measures the second AdamW step of GPT-2 or ResNet-50 under autocast."""

import argparse
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional


def convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs)]


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            *convolution(inputs, width, 1),
            nn.ReLU(inplace=True),
            *convolution(width, width, 3, stride),
            nn.ReLU(inplace=True),
            *convolution(width, 4 * width, 1),
        )
        self.shortcut = nn.Sequential(*(convolution(inputs, 4 * width, 1, stride) if inputs != 4 * width else []))

    def forward(self, x: Tensor) -> Tensor:
        return self.branch(x).add_(self.shortcut(x)).relu_()


def resnet50() -> nn.Module:
    layers, channels = [*convolution(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)], 64
    for width, blocks, stride in [(64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)]:
        for block in range(blocks):
            layers.append(Bottleneck(channels, width, stride if block == 0 else 1))
            channels = 4 * width
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000))


def classifier() -> tuple[nn.Module, Callable[[], dict[str, Tensor]]]:
    model = resnet50().cuda()
    images, labels = torch.randn(32, 3, 224, 224, device="cuda"), torch.randint(1000, (32,), device="cuda")
    return model, lambda: {"loss": functional.cross_entropy(model(images), labels)}


def language_model(name: str) -> tuple[nn.Module, Callable[[], dict[str, Tensor]]]:
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(name, use_kernels=False).cuda().train()
    ids = torch.randint(model.config.vocab_size, (8, 256), device="cuda")
    return model, lambda: model(input_ids=ids, labels=ids)


def leave_workspaces() -> None:
    """The source had run other cases in the same process, which left only cuBLAS's workspaces."""
    nn.Linear(8, 8).cuda()(torch.ones(8, 8, device="cuda")).sum().backward()
    torch.cuda.empty_cache()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="resnet50, or the name or folder of GPT-2")
    name = parser.parse_args().model
    leave_workspaces()
    model, forward = classifier() if name == "resnet50" else language_model(name)
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(2):
        torch.cuda.reset_peak_memory_stats()
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16):
            output = forward()
        output["loss"].backward()
        optimizer.step()
        del output
    print("peak allocated:", torch.cuda.max_memory_allocated())
    print("peak reserved:", torch.cuda.max_memory_reserved())


if __name__ == "__main__":
    main()
