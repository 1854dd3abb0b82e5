"""`python -m manual [PART...]` rewrites those parts of the manual, or all of them."""

import sys

from manual.outputs import write_outputs
from manual.reference import write_reference
from manual.screenshots import write_screenshots

PARTS = {"outputs": write_outputs, "reference": write_reference, "screenshots": write_screenshots}


def main(names: list[str]) -> None:
    if unknown := [name for name in names if name not in PARTS]:
        sys.exit(f"There is no part {unknown[0]!r}. Choose from {', '.join(PARTS)}.")
    for name in names or PARTS:
        print(f"Writing the {name}.", flush=True)
        PARTS[name]()


if __name__ == "__main__":
    main(sys.argv[1:])
