import importlib
import sys

SUITES = (
    "recording",
    "scaling",
    "repaint",
    "snapshot",
    "prediction",
    "virtual_gpu",
    "whole_log",
    "fit",
    "plan",
    "generation",
    "strides",
    "fusion",
    "padding",
    "room",
)

missed = 0
for name in sys.argv[1:] or SUITES:
    for ratio in importlib.import_module(f"benchmarks.{name}").measure():
        print(ratio, flush=True)
        missed += ratio.missed
sys.exit(f"{missed} targets were missed." if missed else 0)
