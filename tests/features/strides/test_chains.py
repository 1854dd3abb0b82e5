"""Chains against torch itself, which evaluates the same text as Python."""

import itertools
import math
import warnings
from dataclasses import replace

import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from dashlab.features.strides.analysis.window import indices
from dashlab.features.strides.engine import links
from dashlab.features.strides.engine.playground import run_chain
from dashlab.features.strides.formats.chain import parse_chain
from dashlab.features.strides.formats.chain_links import METHODS, SORTS, SPLITS, every_link, write_chain
from dashlab.features.strides.records.chains import Chain, RunChain
from dashlab.records.errors import InputError

SIZES = st.sampled_from([0, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 6])
OPERATIONS = [*METHODS, "T", "mT", *["index", "mask", "operator", "view", "permute", "transpose"] * 4]


def evaluate(expression, x, **names):
    with warnings.catch_warnings(action="ignore"):
        return eval(expression, {"x": x, "torch": torch} | names)


def numbered(chain):
    """An x whose storage holds 0, 1, 2 and so on."""
    memory_format = links.CHANNELS_LAST[len(chain.size)] if chain.memory_format == "channels_last" else None
    x = torch.empty(chain.size, memory_format=memory_format)
    x.as_strided([x.numel()], [1]).copy_(torch.arange(x.numel()))
    return x


def draw_link(draw, shape, so_far):
    """Mostly valid for the shape. The text has `{}` for its input, which is `so_far`."""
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
        return f"{{}}[{', '.join(draw(st.lists(items, min_size=1, max_size=max(rank, 1))))}]"
    other = so_far if len(so_far) < 40 else "x"
    mask = f"{other} % 3 > {draw(small)}"
    if name == "mask":
        return f"{{}}[{draw(st.sampled_from([mask, f'({mask}).any(-1)', f':, ({mask})[0]', '[True, False]']))}]"
    if name == "operator":
        forms = ["{} > 2", "3 >= {}", "{} != 1.5", "-{}", "~{}", "-2 * {}", "7 - {}", "{} // 2", "{} / 4"]
        forms += [f"{{}} == {other}", f"{{}} & ({mask})", f"torch.where({{}}, {other}, 0)", "{} + x"]
        return f"({draw(st.sampled_from(forms))})"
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
        "broadcast_to": lambda: (2, *shape),
        "split": lambda: f"{draw(small)}, dim={draw(dim)}",
        "split_with_sizes": lambda: f"[1, {shape[0] - 1 if shape else 1}]",
        "tile": lambda: (draw(small),),
        "rot90": lambda: draw(small),
        "masked_select": lambda: mask,
        "masked_fill": lambda: f"{mask}, -1",
        "where": lambda: f"{mask}, {draw(small)}",
    }
    for names, written in [
        ("swapaxes swapdims movedim moveaxis", arguments["transpose"]),
        ("chunk tensor_split roll repeat_interleave topk", lambda: f"{draw(small)}, {draw(dim)}"),
        ("hsplit vsplit dsplit eq ne lt le gt ge tril triu", lambda: draw(small)),
        ("unbind sort any all", lambda: draw(dim)),
        (
            "view_as reshape_as expand_as logical_and logical_or logical_xor",
            lambda: draw(st.sampled_from(["x", other])),
        ),
    ]:
        arguments |= dict.fromkeys(names.split(), written)
    part = f"[{draw(st.integers(-1, 1))}]" if name in SPLITS + SORTS else ""
    return f"{{}}.{name}" if name in ("T", "mT") else f"{{}}.{name}({arguments.get(name, str)()}){part}"


@st.composite
def chains(draw):
    """A chain, the tensors that torch makes for it, and whether it then fails."""
    size = tuple(draw(st.lists(SIZES, min_size=1, max_size=5)))
    memory_format = draw(st.sampled_from(["contiguous", "channels_last"])) if len(size) > 3 else "contiguous"
    chain = Chain("x", size, memory_format=memory_format)
    tensors = [numbered(chain)]
    for _ in range(draw(st.integers(1, 6))):
        link = draw_link(draw, tensors[-1].shape, chain.expression)
        longer = replace(chain, expression=link.format(chain.expression))
        try:
            parse_chain(longer)
        except InputError as error:
            if "the limit is" in str(error):
                break
            raise
        chain = longer
        try:
            tensors.append(evaluate(link.format("given"), tensors[0], given=tensors[-1]))
        except (RuntimeError, IndexError, TypeError, ValueError):
            return chain, tensors, True
        if tensors[-1].dim() > 8:
            break
    return chain, tensors, False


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
        if not (link.parts and link.computed):
            assert link.copied_bytes == tensor.nbytes * link.copied


@settings(max_examples=300, derandomize=True, deadline=None)
@given(chains())
def test_a_random_chain_agrees_with_torch_and_its_picture_with_the_elements(case):
    chain, tensors, fails = case
    report = run_chain(RunChain(chain, window_at=(1, 2)))
    check_layouts(report, tensors, fails)
    assert parse_chain(replace(chain, expression=write_chain(parse_chain(chain)))) == parse_chain(chain)
    for link, tensor in zip(report.links, tensors, strict=True):
        held = dict(zip(link.window.addresses, link.window.held, strict=True))
        drawn = list(indices(link.window))
        assert bool(drawn) == bool(tensor.numel())
        addresses, values = list(map(link.layout.address, drawn)), [tensor[index].item() for index in drawn]
        if link.window.values is not None:
            texts = dict(zip(link.window.addresses, link.window.values, strict=True))
            shown = [float({"T": 1, "F": 0}.get(texts[address], texts[address])) for address in addresses]
            assert shown == pytest.approx(list(map(float, values)), rel=0.01)
        elif not any(each.layout.dtype in ("bool", "bfloat16") for each in report.links):  # too narrow for a number
            assert [held[address] for address in addresses] == values
        every = torch.arange(link.storage_bytes).as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
        distinct = len(every.unique())
        assert (link.used_bytes, link.overlaps) == (distinct * tensor.element_size(), distinct < tensor.numel())
    for effect in report.size_effects:
        *before, last = parse_chain(effect.chain)[: effect.link]
        given, link = evaluate(write_chain(before), numbered(effect.chain)), last.text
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
    assume(not any(link.selects_by_mask for link in every_link(parse_chain(chain))))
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
