import sys

from benchmarks import recording, repaint, scaling, snapshot

SUITES = {
    "recording": recording.measure,
    "scaling": scaling.measure,
    "repaint": repaint.measure,
    "snapshot": snapshot.measure,
}

missed = 0
for name in sys.argv[1:] or SUITES:
    for ratio in SUITES[name]():
        print(ratio, flush=True)
        missed += ratio.missed
sys.exit(f"{missed} targets were missed." if missed else 0)
