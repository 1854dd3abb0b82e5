"""The rules that depend on the card, on torch's version or on settings, and those with no sequence to compare."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from dashlab.engine.virtual.gpu import VirtualGpu
from dashlab.records.sizes import MIB


def requested(gpu):
    return [size for _, size, _ in gpu.journal.requests(0) if size > 0]


def on_card(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, device="cuda", requires_grad=True)


# Each is what `torch._fused_sdp_choice` gave in that version's CUDA build, on a stand-in driver for that card.
@pytest.mark.parametrize(
    ("card", "version", "dtype", "width", "key_heads", "dropout", "kernel"),
    [
        ("t4", "2.13", torch.float16, 64, 4, 0.0, "Efficient"),
        ("t4", "2.13", torch.bfloat16, 64, 4, 0.0, "math"),
        ("a10", "2.13", torch.float16, 200, 4, 0.0, "Efficient"),
        ("rtx-5090", "2.13", torch.bfloat16, 64, 2, 0.0, "Flash"),
        ("h100", "2.13", torch.bfloat16, 256, 2, 0.0, "Cudnn"),
        ("h100", "2.14", torch.bfloat16, 256, 2, 0.0, "Flash"),
        ("h100", "2.11", torch.bfloat16, 64, 4, 0.1, "Cudnn"),
        ("h100", "2.13", torch.bfloat16, 64, 4, 0.1, "Flash"),
        ("b200", "2.13", torch.bfloat16, 64, 4, 0.0, "Cudnn"),
        ("h100", "2.13", torch.float32, 64, 2, 0.0, "math"),
        ("h100", "2.14", torch.float32, 64, 2, 0.0, "Efficient"),
    ],
)
def test_the_attention_kernel_depends_on_the_card_and_version(card, version, dtype, width, key_heads, dropout, kernel):
    with VirtualGpu(card, torch_version=version):
        query, key = on_card(2, 4, 16, width, dtype=dtype), on_card(2, key_heads, 16, width, dtype=dtype)
        mixed = F.scaled_dot_product_attention(query, key, key, dropout_p=dropout, enable_gqa=key_heads < 4)
        name = mixed.grad_fn.name()
        mixed.sum().backward()
        assert (mixed.shape, key.grad.shape) == (query.shape, key.shape)
    assert f"{kernel}Attention" in name or (kernel == "math" and "Attention" not in name)


def test_a_kernel_that_cannot_be_used_fails_as_on_a_gpu():
    with VirtualGpu("t4"), sdpa_kernel(SDPBackend.FLASH_ATTENTION), pytest.raises(RuntimeError, match="No available"):
        F.scaled_dot_product_attention(*[on_card(2, 4, 16, 64, dtype=torch.float16)] * 3)


@pytest.mark.parametrize(
    ("card", "version", "setting", "workspaces"),
    [
        ("a100-80gb", "2.13", "", [8_519_680]),
        ("a100-80gb", "2.11", "", [8_519_680, MIB]),
        ("h100", "2.13", "", [32 * MIB]),
        ("h100", "2.13", ":16:8", [128 * 1024]),
    ],
)
def test_cublas_takes_its_workspaces_once(monkeypatch, card, version, setting, workspaces):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", setting)
    with VirtualGpu(card, torch_version=version) as gpu:
        for _ in range(2):
            F.linear(on_card(8, 8), on_card(8, 8), on_card(8))
    assert [size for size in requested(gpu) if size > 256] == workspaces


def test_a_reduction_borrows_more_on_a_card_with_more_multiprocessors():
    borrowed = {}
    for card in ("t4", "a100-80gb"):
        with VirtualGpu(card) as gpu:
            on_card(8192, 3072, dtype=torch.float16).sum(0)
        borrowed[card] = requested(gpu)[2]
    assert borrowed["t4"] < borrowed["a100-80gb"] == 113_246_208


def test_a_channels_last_convolution_keeps_its_layout_and_names_what_is_left_out():
    with VirtualGpu("a100-80gb") as gpu:
        layer = nn.Conv2d(8, 16, 3).to("cuda", torch.bfloat16, memory_format=torch.channels_last)
        assert layer(on_card(2, 8, 10, 10, dtype=torch.bfloat16)).is_contiguous(memory_format=torch.channels_last)
    assert any("cuDNN's workspaces" in sentence for sentence in gpu.assumptions)


@pytest.mark.parametrize("mode", ["plain", "packed", "autocast", "without cuDNN"])
def test_recurrent_layers_give_the_shapes_of_the_cpu(mode):
    def shapes(kind, device):
        layers = kind(6, 10, 2, batch_first=True, bidirectional=True, dropout=0.1).to(device)
        data = torch.ones(3, 5, 6, device=device)
        if mode == "packed":
            data = nn.utils.rnn.pack_padded_sequence(data, [2, 5, 3], batch_first=True, enforce_sorted=False)
        with torch.autocast("cuda", enabled=(mode, device) == ("autocast", "cuda")):
            output, state = layers(data)
        if mode == "packed":
            output = nn.utils.rnn.pad_packed_sequence(output, batch_first=True)[0]
        output.sum().backward()
        gradients = [weight.grad for weight in layers.parameters()]
        tensors = [output, *(state if kind is nn.LSTM else [state]), *gradients]
        assert {tensor.device.type for tensor in tensors} == {device}
        return [tensor.shape for tensor in tensors]

    kinds = (nn.LSTM, nn.GRU, nn.RNN)
    expected = [shapes(kind, "cpu") for kind in kinds]
    with VirtualGpu("a100-80gb") as gpu, torch.backends.cudnn.flags(enabled=mode != "without cuDNN"):
        assert [shapes(kind, "cuda") for kind in kinds] == expected
    assert any("recurrent layer" in sentence for sentence in gpu.assumptions) == (mode != "without cuDNN")


def test_the_weights_of_recurrent_layers_share_one_storage():
    with VirtualGpu("a100-80gb") as gpu:
        weights = list(nn.LSTM(6, 10, 2).cuda().parameters())
        assert len({weight.untyped_storage().data_ptr() for weight in weights}) == 1
        assert gpu.journal.live_bytes == sum(weight.nbytes for weight in weights)


def test_an_encoder_leaves_out_the_padding_in_inference():
    with VirtualGpu("a100-80gb") as gpu, torch.no_grad():
        encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(64, 4, 1000, batch_first=True), 2).cuda().eval()
        is_padding = (torch.arange(50) >= torch.tensor([[40], [30]])).cuda()
        assert encoder(on_card(2, 50, 64), src_key_padding_mask=is_padding).shape == (2, 50, 64)
    assert 70 * 1000 * 4 in requested(gpu)
    assert 100 * 1000 * 4 not in requested(gpu)


@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
@pytest.mark.parametrize(
    ("table", "optimizer", "tables"),
    [
        (nn.EmbeddingBag, torch.optim.SGD, 1),
        (nn.Embedding, torch.optim.Adagrad, 2),
        (nn.Embedding, torch.optim.SparseAdam, 3),
    ],
)
def test_a_sparse_gradient_holds_only_the_rows_in_use(table, optimizer, tables):
    with VirtualGpu("a100-80gb") as gpu:
        layer = table(100_000, 64, sparse=True).cuda()
        update = optimizer(layer.parameters())
        for _ in range(2):
            layer(torch.arange(40, device="cuda").view(4, 10)).sum().backward()
        assert (layer.weight.grad.is_cuda, layer.weight.grad._values().shape) == (True, (80, 64))
        update.step()
    assert requested(gpu).count(layer.weight.nbytes) == tables


def test_an_inverse_real_transform_copies_its_input():
    with VirtualGpu("a100-80gb") as gpu:
        torch.fft.irfft(torch.randn(8, 201, dtype=torch.complex64, device="cuda"))
    assert requested(gpu) == [12_864, 12_800, 12_864]


def test_one_hot_fails_past_the_last_class():
    with VirtualGpu("a100-80gb"), pytest.raises(IndexError, match="index 5 is out of range"):
        F.one_hot(torch.tensor([1, 5], device="cuda"), 5)


def test_indices_of_a_triangle_are_made_on_the_device():
    expected = torch.tril_indices(4, 4, -1).tolist()
    with VirtualGpu("a100-80gb"):
        indices = torch.tril_indices(4, 4, -1, device="cuda")
        assert (indices.is_cuda, indices.tolist()) == (True, expected)


def test_cudnns_benchmark_empties_the_cache_for_each_new_shape():
    reserved = []
    with VirtualGpu("a100-80gb") as gpu, torch.backends.cudnn.flags(enabled=True, benchmark=True):
        weight = on_card(8, 8, 3, 3)
        for side in (16, 16, 24):
            torch.empty(64 * MIB, dtype=torch.uint8, device="cuda")
            result = F.conv2d(torch.randn(2, 8, side, side, device="cuda"), weight)
            reserved.append(torch.cuda.memory_reserved() // MIB)
            torch.empty(64 * MIB, dtype=torch.uint8, device="cuda")
            result.sum().backward()
            reserved.append(torch.cuda.memory_reserved() // MIB)
    assert reserved == [2, 2, 66, 66, 2, 2]  # as in torch's CUDA build, on a stand-in driver
    assert any("cudnn.benchmark" in sentence for sentence in gpu.assumptions)


@pytest.mark.parametrize(("groups", "keeps_layout"), [(1, False), (8, True)])
def test_only_depthwise_bfloat16_stays_channels_last_with_cudnns_older_interface(monkeypatch, groups, keeps_layout):
    monkeypatch.setenv("TORCH_CUDNN_V8_API_DISABLED", "1")
    with VirtualGpu("a100-80gb"):
        images = on_card(2, 12, 12, 8, dtype=torch.bfloat16).movedim(-1, 1)
        result = F.conv2d(images, on_card(8, 8 // groups, 3, 3, dtype=torch.bfloat16), groups=groups)
        assert result.is_contiguous(memory_format=torch.channels_last) == keeps_layout
