"""Terms that explain themselves, and text from users' files made safe for Markdown."""

import re

TERMS = {
    "overhead": (
        "1 − peak requested ÷ peak reserved: the share of reserved memory that tensors never needed at once. At 50%, "
        "twice the need was reserved."
    ),
    "requested": "Bytes that live tensors asked for. No allocator can reserve less than their peak.",
    "rounding": "Blocks are at least a little larger than the requests that they hold. This is the excess.",
    "reserved": "Bytes taken from the driver: what `nvidia-smi` shows, less the CUDA context.",
    "stranded": "Free bytes that `empty_cache` cannot give back, because a live block shares their segment or page.",
    "releasable": "Free bytes that `empty_cache` would give back.",
    "fragmentation": (
        "Stranded ÷ reserved. A run's figure is taken at its requested peak. Alone it misleads: an idle cache is "
        "nearly all stranded and harmless, and a cache of segments that are all too small has none stranded."
    ),
    "driver calls": "How often the allocator took memory from the driver, which is slow, instead of from its cache.",
    "segment": "One piece of memory taken from the driver. It is cut into blocks, and returned only when all are free.",
    "scratch": "Memory that an operator or the optimizer takes and frees within one call.",
    "activations": "What the forward pass computes, and in the backward pass the gradients of those values.",
    "event": "One allocation, one free, or one call of `empty_cache`.",
}

# Streamlit turns these into links, icons and arrows even when they are escaped, but not inside a code span.
_SPECIAL_EVEN_IF_ESCAPED = re.compile(r"://|www\.|@|:[\w+/-]+[:\[]|->|<-|--|[<>~]=", re.IGNORECASE)


def escape(text: str) -> str:
    def word(match: re.Match[str]) -> str:
        if _SPECIAL_EVEN_IF_ESCAPED.search(match[0]):
            fence = "`" * (match[0].count("`") + 1)
            return f"{fence} {match[0]} {fence}"
        return re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", match[0])

    return re.sub(r"\S+", word, " ".join(text.split()))


def explain(*terms: str) -> str:
    return "\n\n".join(f"**{term.capitalize()}.** {TERMS[term]}" for term in terms)
