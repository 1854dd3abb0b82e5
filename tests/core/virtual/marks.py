"""Marks that several files of tests share."""

import pytest
import torch

holds_figures_of_torch_2_13 = pytest.mark.skipif(
    not torch.__version__.startswith("2.13"), reason="the figures are those of torch 2.13"
)
