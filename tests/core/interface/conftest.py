from pathlib import Path

import pytest

PINNED = Path(__file__).parent / "pinned"


def pinned(list_name):
    return (PINNED / f"{list_name}.txt").read_text().splitlines()


@pytest.fixture
def assert_keeps(request):
    """Fails if a name in pinned/LIST.txt is no longer offered. With --pin, new names join the list; none leaves it."""

    def check(list_name, offered):
        path = PINNED / f"{list_name}.txt"
        if request.config.getoption("--pin"):
            earlier = pinned(list_name) if path.exists() else []
            path.write_text("".join(f"{name}\n" for name in sorted({*earlier, *offered})))
        assert path.exists(), f"{path.name} does not exist yet: run these tests once with --pin"
        assert pinned(list_name), f"{path.name} is empty"
        assert sorted(set(pinned(list_name)) - set(offered)) == [], f"users' scripts rely on these names in {path.name}"

    return check
