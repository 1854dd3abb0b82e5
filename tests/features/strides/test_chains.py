"""Chains against torch itself, which evaluates the same text as Python."""

import itertools
import math
import warnings

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from dashlab.features.strides.analysis.window import indices
from dashlab.features.strides.engine import links
from dashlab.features.strides.engine.playground import run_chain
from dashlab.features.strides.formats.chain import METHODS, parse_chain
from dashlab.features.strides.records.chains import Chain, RunChain

SIZES = st.sampled_from([0, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 6])
OPERATIONS = [*METHODS, "T", "index", "index", "view", "view", "permute", "transpose"]


def evaluate(expression, x):
    with warnings.catch_warnings(action="ignore"):
        return eval(expression, {"x": x, "torch": torch})


def numbered(chain):
    """An x whose storage holds 0, 1, 2 and so on."""
    memory_format = links.CHANNELS_LAST[len(chain.size)] if chain.memory_format == "channels_last" else None
    x = torch.empty(chain.size, memory_format=memory_format)
    x.as_strided([x.numel()], [1]).copy_(torch.arange(x.numel()))
    return x


def draw_link(draw, shape):
    """Mostly valid for the shape."""
    rank, small = len(shape), st.integers(0, 3)
    dim = st.integers(-max(rank, 1), max(rank, 1) - 1)

    def target():
        sizes = [part for size in shape for part in ([2, size // 2] if size in (4, 6) else [size])]
        merged = []
        for size in draw(st.permutations(sizes)) if draw(small) == 0 else sizes:
            merged.append(size * (merged.pop() if merged and draw(st.booleans()) else 1))
        if merged and draw(small) == 0:
            merged[draw(st.integers(0, len(merged) - 1))] = draw(st.sampled_from([-1, -1, -1, 5]))
        return tuple(merged)

    name = draw(st.sampled_from(OPERATIONS))
    if name == "index":
        items = st.sampled_from([":", ":", "::2", "1:", ":1", "-2:", "1:1", "0", "-1", "None", "...", "[1, 0]", "[-3]"])
        return f"[{', '.join(draw(st.lists(items, min_size=1, max_size=max(rank, 1))))}]"
    formats = ["", "", "memory_format=torch.contiguous_format", "memory_format=torch.channels_last"]
    arguments = {
        "view": target,
        "reshape": target,
        "transpose": lambda: f"{draw(dim)}, {draw(dim)}",
        "permute": lambda: tuple(draw(st.permutations(range(rank)))),
        "narrow": lambda: f"{draw(dim)}, {draw(st.integers(0, 1))}, {draw(st.integers(0, 2))}",
        "select": lambda: f"{draw(dim)}, {draw(st.integers(-1, 1))}",
        "squeeze": lambda: draw(dim | st.just("")),
        "unsqueeze": lambda: draw(dim),
        "expand": lambda: (*[2] * draw(st.integers(0, 1)), *(draw(small) if size == 1 else -1 for size in shape)),
        "flatten": lambda: draw(dim),
        "unflatten": lambda: f"{draw(dim)}, ({draw(st.integers(1, 2))}, -1)",
        "unfold": lambda: f"{draw(dim)}, {draw(st.integers(0, 2))}, {draw(st.integers(1, 2))}",
        "diagonal": lambda: draw(st.integers(-1, 1)),
        "as_strided": lambda: f"({draw(small)}, {draw(small)}), ({draw(small)}, {draw(small)}), {draw(small)}",
        "flip": lambda: draw(dim),
        "repeat": lambda: tuple(draw(st.sampled_from([1, 1, 1, 2, 2, 0])) for _ in shape),
        "contiguous": lambda: draw(st.sampled_from(formats)),
        "clone": lambda: draw(st.sampled_from(formats)),
        "to": lambda: draw(st.sampled_from(["torch.float32", "torch.float64", "torch.int32", *formats[2:]])),
    }
    return ".T" if name == "T" else f".{name}({arguments.get(name, str)()})"


@st.composite
def chains(draw):
    """A chain, the tensors that torch makes for it, and whether it then fails."""
    size = tuple(draw(st.lists(SIZES, min_size=1, max_size=5)))
    memory_format = draw(st.sampled_from(["contiguous", "channels_last"])) if len(size) > 3 else "contiguous"
    tensors, text = [numbered(Chain("x", size, memory_format=memory_format))], "x"
    for _ in range(draw(st.integers(1, 6))):
        text += (link := draw_link(draw, tensors[-1].shape))
        try:
            tensors.append(evaluate(f"x{link}", tensors[-1]))
        except (RuntimeError, IndexError, ValueError):
            return Chain(text, size, memory_format=memory_format), tensors, True
        if tensors[-1].dim() > 8:
            break
    return Chain(text, size, memory_format=memory_format), tensors, False


def check_layouts(report, tensors, fails):
    assert (len(report.links), report.failure is not None) == (len(tensors), fails)
    for link, tensor, before in zip(report.links, tensors, [tensors[0], *tensors], strict=False):
        layout = link.layout
        assert (layout.shape, layout.offset) == (tensor.shape, tensor.storage_offset())
        assert layout.contiguous == tensor.is_contiguous()
        # Meta tensors may differ in strides that are never stepped along.
        stepped = [
            dim
            for dim, size in enumerate(tensor.shape)
            if link.window.held is not None or (size > 1 and tensor.numel())
        ]
        assert [layout.stride[dim] for dim in stepped] == [tensor.stride(dim) for dim in stepped]
        assert link.storage_bytes == tensor.untyped_storage().nbytes()
        if tensor.numel():
            assert link.copied == (tensor.untyped_storage().data_ptr() != before.untyped_storage().data_ptr())
        assert link.copied_bytes == tensor.nbytes * link.copied


@settings(max_examples=300, derandomize=True, deadline=None)
@given(chains())
def test_a_random_chain_agrees_with_torch_and_its_picture_with_the_elements(case):
    chain, tensors, fails = case
    report = run_chain(RunChain(chain, window_at=(1, 2)))
    check_layouts(report, tensors, fails)
    for link, tensor in zip(report.links, tensors, strict=True):
        held = dict(zip(link.window.addresses, link.window.held, strict=True))
        drawn = list(indices(link.window))
        assert bool(drawn) == bool(tensor.numel())
        assert [held[link.layout.address(index)] for index in drawn] == [tensor[index].item() for index in drawn]
        every = torch.arange(link.storage_bytes).as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
        distinct = len(every.unique())
        assert (link.used_bytes, link.overlaps) == (distinct * tensor.element_size(), distinct < tensor.numel())
    for effect in report.size_effects:
        *before, link = (link.text for link in parse_chain(effect.chain)[: effect.link])
        given = evaluate("x" + "".join(before), numbered(effect.chain))
        if effect.outcome == "fails":
            with pytest.raises(RuntimeError, match="not compatible"):
                evaluate(f"x{link}", given)
        else:
            assert (evaluate(f"x{link}", given).untyped_storage() is given.untyped_storage()) == (
                effect.outcome == "view"
            )


@settings(max_examples=150, derandomize=True, deadline=None)
@given(chains())
def test_a_chain_too_large_to_make_agrees_with_torch_too(case):
    chain, tensors, fails = case
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(links, "MOST_REAL_ELEMENTS", -1)
        report = run_chain(RunChain(chain))
    assert "meta" in report.provenance
    check_layouts(report, tensors, fails)


@pytest.mark.parametrize("size", [(2, 3, 4), (2, 1, 4), (4, 2, 2)])
def test_every_failing_view_is_explained_and_every_fix_works(size):
    failures, count = 0, math.prod(size)
    targets = [(count,), (2, count // 2), (count // 4, 4), (2, 2, count // 4)]
    for order, tail, target in itertools.product(itertools.permutations(range(3)), ["", ".clone()"], targets):
        start = f"x.permute{order}{tail}"
        chain = Chain(f"{start}.view{target}", size)
        if failure := run_chain(RunChain(chain)).failure:
            failures += 1
            given = evaluate(start, numbered(chain))
            assert (failure.cause, bool(failure.unmergeable)) == (1, True)
            for outer, inner in failure.unmergeable:
                assert given.flatten(outer, inner).data_ptr() != given.data_ptr()
            for fix in failure.fixes:
                assert fix.caveat or torch.equal(evaluate(fix.expression, numbered(chain)), given.reshape(target))
                evaluate(fix.expression, numbered(chain))
            assert failure.fixes[0].copied_bytes == (0 if tail else given.nbytes)
    assert failures > 5
