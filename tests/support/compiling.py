"""Compiling jobs done in the test's own process, since every new worker spends seconds on starting the compiler."""

import logging
import os
import pkgutil
import tempfile
from unittest import mock

import msgspec
import pytest
import torch
from torch._inductor import codecache, config

from dashlab.engine.compiling import inductor
from dashlab.features.strategies.engine import measuring, paths
from dashlab.records.tasks import no_progress

_results = {}


@pytest.fixture(autouse=True)
def as_in_a_worker(monkeypatch, tmp_path):
    """Puts back all that a job, or a test's model file, changes in its process."""
    changed = {codecache: ["_HEADER_DIR", "_HEADER_LOCK_DIR"], inductor: ["compile_graph"], paths: ["time"]}
    for module, names in changed.items():
        for name in names:
            monkeypatch.setattr(module, name, getattr(module, name))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(measuring, "_TIMING_S", 0.01)
    # Otherwise pytest gives this logger a handler, and torch then renders every graph for it.
    monkeypatch.setattr(logging.getLogger("torch.__trace"), "propagate", True)
    for module in ("fusion.cli.commands", "strategies.cli"):
        monkeypatch.setattr(f"dashlab.features.{module}.finish", _finish)
    with mock.patch.dict(os.environ), config.patch({"cpp.vec_isa_ok": True}):
        yield
    torch.compiler.reset()


def done(spec):
    """The job's result, through JSON as from a worker. Tests that ask for the same job share it."""
    if repr(spec) not in _results:
        _results[repr(spec)] = msgspec.json.encode(pkgutil.resolve_name(spec.done_by)(spec, no_progress))
    return msgspec.json.decode(_results[repr(spec)], type=spec.result_type())


def _finish(spec, use_cache):
    return done(spec)
