"""A number with its noun, and a list as a phrase."""


def count_of(number: int, noun: str) -> str:
    """Such as `1 graph`, `1,200 steps` or `3 batches`."""
    if number == 1:
        return f"1 {noun}"
    ending = "es" if noun.endswith(("ch", "sh", "s", "x")) else "s"
    return f"{number:,} {noun}{ending}"


def listed(words: list[str]) -> str:
    """Such as `a, b and c`."""
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
