"""The back end that torch would run a convolution with. It has no public way to ask."""

import torch

from dashlab.features.convolutions.records import Case


def chosen_backend(case: Case, device: str) -> str:
    """The choice depends on sizes and not on values, so one element stands for each tensor."""
    one, pad = torch.zeros((), device=device), case.filter // 2
    x = one.expand(case.batch, case.channels, case.size, case.size)
    weight = one.expand(case.channels, case.channels, case.filter, case.filter)
    name: str = torch._C._select_conv_backend(
        x,
        weight,
        bias=None,
        stride=[1, 1],
        padding=[pad, pad],
        dilation=[1, 1],
        transposed=False,
        output_padding=[0, 0],
        groups=1,
    ).name
    return name
