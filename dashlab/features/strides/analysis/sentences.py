"""What a chain did, in words."""

from collections import defaultdict

from dashlab.features.strides.records.chains import ChainReport, Fix, Layout, LinkResult, SizeEffect, Sizes
from dashlab.records.plurals import count_of
from dashlab.records.sizes import format_size

_MOSTLY_IDLE = 0.25  # the share of its storage below which a view is said to keep it alive


def format_sizes(shape: Sizes) -> str:
    return "×".join(map(str, shape)) or "scalar"


def format_tuple(values: Sizes) -> str:
    return str(tuple(values))


def format_share(share: float) -> str:
    return f"{share:.0%}" if share >= 0.01 or not share else "under 1%"


def kind_of(layout: Layout) -> str:
    return "contiguous" if layout.contiguous else "channels_last" if layout.channels_last else "not contiguous"


def describe_layout(layout: Layout) -> str:
    sizes = f"shape {format_tuple(layout.shape)}" if len(layout.shape) == 1 else format_sizes(layout.shape)
    return f"{sizes}, strides {format_tuple(layout.stride)}"


def address_formula(layout: Layout, index: Sizes | None = None) -> str:
    """With letters for the index, or worked out for one."""
    names = "ijklmnpqrstu"[: len(layout.shape)] if index is None else index
    terms = [str(layout.offset), *(f"{name}×{step}" for name, step in zip(names, layout.stride, strict=True))]
    formula = f"[{', '.join(map(str, names))}] is at {' + '.join(terms)}"
    return formula if index is None else f"{formula} = {layout.address(index)}"


def link_facts(link: LinkResult) -> dict[str, str]:
    layout, stored = link.layout, format_size(link.storage_bytes)
    unknown = link.used_bytes is None or not link.storage_bytes
    return {
        "Shape": format_tuple(layout.shape),
        "Strides": format_tuple(layout.stride),
        "Offset": str(layout.offset),
        "Layout": kind_of(layout),
        "Made by": _made_by(link),
        "Overlap": {True: "yes", False: "no", None: "not counted"}[link.overlaps],
        "Storage": stored
        if unknown
        else f"uses {format_share((link.used_bytes or 0) / link.storage_bytes)} of {stored}",
    }


def _made_by(link: LinkResult) -> str:
    if link.copied:
        size = format_size(link.copied_bytes)
        return f"computing {size}" if link.computed else f"a copy of {size}"
    if link.parts:
        return f"a view, one of {link.parts.count:,}"
    return "" if link.text == "x" else "a view"


def link_sentence(report: ChainReport, number: int) -> str:
    link, layout = report.links[number], report.links[number].layout
    if not number:
        return f"x lies in one flat storage of {format_size(link.storage_bytes)}, as {describe_layout(layout)}."
    given = report.links[number - 1]
    if link.computed and link.parts:
        return f"{link.text} computes values and their indices, {format_size(link.copied_bytes)} in two new storages."
    if link.computed:
        order = "which is contiguous" if layout.contiguous else f"with the strides {format_tuple(layout.stride)}"
        return f"{link.text} computes {format_size(link.copied_bytes)} of {layout.dtype} into a new storage, {order}."
    if link.parts:
        return (
            f"{link.text} copies nothing: it gives {count_of(link.parts.count, 'view')} of the same storage, "
            f"and [{link.parts.chosen}] is {_describe_part(layout)}."
        )
    if link.copied:
        why = "" if link.cause is None else f", because {_cause_text(report, link.cause)}"
        return f"{link.text} copies {format_size(link.copied_bytes)} into a new storage{why}."
    if link.overlaps:
        used = "" if link.used_bytes is None else f" in {format_size(link.used_bytes)}"
        return f"{link.text} copies nothing: {layout.elements:,} elements overlap{used}."
    if _keeps_idle_storage(link):
        used, stored = format_size(link.used_bytes or 0), format_size(link.storage_bytes)
        return f"{link.text} copies nothing, so a view of {used} keeps all {stored} alive."
    if _is_misread(link) and given.taken_for_channels_last:
        return f"{link.text} moves no element, but its new strides make torch drop channels_last."
    if fails := [effect for effect in report.size_effects if (effect.link, effect.outcome) == (number, "fails")]:
        size = report.links[0].layout.shape[fails[0].dimension]
        return f"{link.text} works only because dimension {fails[0].dimension} of x has size {size}."
    if layout == given.layout and "contiguous_format" in link.text and not layout.contiguous:
        return f"{link.text} returns its input, still not contiguous: it only undoes channels_last. Use contiguous()."
    if layout == given.layout:
        return f"{link.text} changes nothing and copies nothing."
    return f"{link.text} copies nothing: it reads the same storage as {describe_layout(layout)}."


def link_notes(link: LinkResult) -> list[str]:
    notes = []
    if link.parts and link.parts.count > 1:
        listed = [f"[{number}] is {_describe_part(part)}." for number, part in enumerate(link.parts.layouts)]
        if more := link.parts.count - len(listed):
            listed.append(f"There are {more:,} more.")
        notes.append(f"{' '.join(listed)} A number in square brackets after the call chooses one.")
    if _keeps_idle_storage(link):
        stored, advice = format_size(link.storage_bytes), "Keep a clone() instead"
        if link.layout.contiguous:
            advice += ": contiguous() and detach() would return the same storage"
        notes.append(
            f"The whole storage lives as long as this view, and torch.save would write all {stored}. {advice}."
        )
    if _is_misread(link):
        notes.append(
            "It still counts as contiguous in channels_last. But operators guess the format from the order of all the "
            "strides, those of size-1 dimensions too, and by that guess it is not: a convolution with default weights "
            "will return the default layout."
        )
    if link.overlaps:
        notes.append("Several indices share an address, so writing to one changes the others.")
    return notes


def _describe_part(layout: Layout) -> str:
    return f"{describe_layout(layout)}, at offset {layout.offset}"


def _keeps_idle_storage(link: LinkResult) -> bool:
    return link.used_bytes is not None and link.used_bytes < _MOSTLY_IDLE * link.storage_bytes


def _is_misread(link: LinkResult) -> bool:
    return link.layout.channels_last and not link.layout.contiguous and not link.taken_for_channels_last


def _cause_text(report: ChainReport, cause: int) -> str:
    if not cause:
        return "x is channels_last"
    link = report.links[cause]
    if link.overlaps:
        return f"{link.text} made elements overlap"
    shrank = link.layout.elements < report.links[cause - 1].layout.elements
    return f"{link.text} {'left gaps' if shrank else 'put the dimensions out of order'}"


def failure_sentence(report: ChainReport) -> str:
    failure = report.failure
    assert failure
    if not failure.unmergeable:
        message = failure.message.rstrip(".")
        sentence = f"{failure.text} fails: {message}."
        if message.startswith("step must be greater than zero"):
            sentence += " Strides cannot be negative in torch: flip() reverses, by copying."
        return sentence
    pairs = ", nor ".join(f"{outer} and {inner}" for outer, inner in failure.unmergeable)
    why = "" if failure.cause is None else f", because {_cause_text(report, failure.cause)}"
    return f"{failure.text} fails: it cannot merge dimensions {pairs}{why}."


def merge_reasons(layout: Layout, pairs: list[tuple[int, int]]) -> list[str]:
    return [
        f"To merge with dimension {inner} ({layout.shape[inner]} steps of {layout.stride[inner]}), dimension {outer} "
        f"needs a stride of {layout.shape[inner] * layout.stride[inner]}. It has {layout.stride[outer]}."
        for outer, inner in pairs
    ]


def fix_cost(fix: Fix) -> str:
    cost = f"copies {format_size(fix.copied_bytes)}" if fix.copied_bytes else "no further copy"
    return f"{cost}, but {fix.caveat}" if fix.caveat else cost


def effects_sentence(report: ChainReport, effects: list[SizeEffect]) -> str:
    """Dimensions that have the same effect are named together."""
    dimensions = defaultdict(list)
    for effect in effects:
        dimensions[effect.link, effect.outcome, effect.chain.size[effect.dimension]].append(str(effect.dimension))
    parts = []
    for (link, outcome, size), named in dimensions.items():
        failed = report.failure if link == len(report.links) else None
        then = {"view": "works" if failed else "copies nothing", "copy": "copies", "fails": "fails"}[outcome]
        if failed:
            then += ", so a test at that size hides this"
        name = (failed or report.links[link]).text[1:].partition("(")[0]  # its sizes would change with x's
        parts.append(f"With dimension {' or '.join(named)} of x at size {size}, the {name} {then}.")
    return " ".join(parts)
