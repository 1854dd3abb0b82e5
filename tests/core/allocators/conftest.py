import pytest

from dashlab.allocators.compiled.loading import WAITS_FROM, loader


@pytest.fixture(scope="session")
def compiled():
    entry = loader.ready_for(WAITS_FROM)
    assert entry, "the allocators did not compile"
    return entry


@pytest.fixture(params=["readable", "compiled"])
def either(request):
    return request.getfixturevalue("compiled") if request.param == "compiled" else None
