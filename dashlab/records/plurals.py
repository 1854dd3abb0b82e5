"""A number with its noun."""


def count_of(number: int, noun: str) -> str:
    """Such as `1 graph`, `1,200 steps` or `3 batches`."""
    if number == 1:
        return f"1 {noun}"
    ending = "es" if noun.endswith(("ch", "sh", "s", "x")) else "s"
    return f"{number:,} {noun}{ending}"
