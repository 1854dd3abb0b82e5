"""The built-in model files. Importing this package does not load them, or torch."""

from pathlib import Path

# The shapes that the dashboard starts each workload with: large enough to fragment, small enough to run in seconds.
SUGGESTED_SHAPES = {
    "transformer": {"batch": "4", "seq": "32..640"},
    "decoder": {"batch": "16", "prompt": "16..256", "new_tokens": "8"},
    "cnn": {"batch": "4", "height": "64..384", "width": "256"},
    "lstm": {"batch": "8", "frames": "50..800"},
    # Small ones, in which the compiler's decisions change with the shape.
    "branching": {"batch": "1..64"},
    "reductions": {"batch": "1024", "width": "2..256"},
    "matmul_relu": {"batch": "128", "rows": "1..48"},
}
BUILT_IN = tuple(SUGGESTED_SHAPES)
FOLDER = Path(__file__).parent
EXAMPLE_SCRIPT = FOLDER / "scripts" / "train_example.py"


def model_path(model: str) -> Path:
    return FOLDER / f"{model}.py" if model in BUILT_IN else Path(model)


def is_known_to_be_small(model: str, options: dict[str, str], shapes: list[dict[str, int]]) -> bool:
    """A built-in workload at its own width and depth, on shapes of up to twice those suggested."""
    if model not in BUILT_IN or any(text.isdigit() for text in options.values()):
        return False
    tops = {name: 2 * int(text.rpartition(".")[2]) for name, text in SUGGESTED_SHAPES[model].items()}
    return all(size <= tops.get(name, 0) for shape in shapes for name, size in shape.items())
