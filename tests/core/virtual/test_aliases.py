import sys
from types import ModuleType

import safetensors.torch

from dashlab.engine.virtual.gpu import VirtualGpu


def test_a_library_that_was_searched_before_still_gets_the_wrapper_and_gives_it_back(monkeypatch):
    original, library = safetensors.torch.save_file, ModuleType("library")
    library.__file__ = "/site-packages/library.py"
    monkeypatch.setitem(sys.modules, "library", library)
    with VirtualGpu("t4"):
        library.taken_inside = safetensors.torch.save_file
    assert library.taken_inside is original
    del library.taken_inside
    with VirtualGpu("t4"):
        pass
    library.taken_outside = original
    with VirtualGpu("t4"):
        assert library.taken_outside is safetensors.torch.save_file is not original
    assert library.taken_outside is original
