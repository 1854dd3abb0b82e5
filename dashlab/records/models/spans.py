"""The sizes worth exploring for each of a model's dimensions. Sliders cover them, and a law is found for them."""

from dashlab.records.models.info import ModelInfo
from dashlab.records.shapes import Range, parse_dimension

Span = tuple[int, int]  # the least and the largest size
_LEAST_TOP, _LEAST_TOP_OF_BATCH = 32, 1024


def starting_sizes(info: ModelInfo, suggested: dict[str, str]) -> dict[str, str]:
    """As the dimensions of a shape stream. `suggested` holds those of a built-in workload."""
    return {name: suggested.get(name, str(1 if size is None else size)) for name, size in info.dimensions.items()}


def usual_spans(info: ModelInfo, suggested: dict[str, str]) -> dict[str, Span]:
    """Up to the size that the model states, or else well past its starting size. Always within its limits."""
    spans = {}
    for name, text in starting_sizes(info, suggested).items():
        sizes = parse_dimension(name, text)
        start, room = (sizes.high, 4) if isinstance(sizes, Range) else (sizes[0], 16)
        roomy = max(_LEAST_TOP_OF_BATCH if name == "batch" else _LEAST_TOP, power_of_two_from(room * start))
        low, limit = info.ranges.get(name, (1, None))
        top = min(info.stated_sizes.get(name, roomy), limit or 2**31)
        spans[name] = min(max(1, low), start), max(top, start)
    return spans


def power_of_two_from(size: int) -> int:
    return 1 << (max(1, size) - 1).bit_length()


def round_sizes(span: Span, per_doubling: int) -> list[int]:
    """Both ends, and round sizes between them on a scale that is roughly logarithmic.

    `per_doubling` is a power of two. With 4, the sizes are 1, 2, … 8, 10, 12, 14, 16, 20, 24 and so on.
    """
    (low, high), sizes, size = span, set(span), 1
    while size < high:
        if size > low:
            sizes.add(size)
        size += max(1, (1 << (size.bit_length() - 1)) // per_doubling)
    return sorted(sizes)
