"""Imports the libraries of the extra `recipes`."""

import importlib
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from dashlab.records.errors import InputError


def library(name: str, needed_for: str) -> Any:
    """`needed_for` begins the sentence that says that it is missing."""
    if name not in sys.modules and not find_spec(name):
        raise InputError(f'{needed_for} needs {name}, which is not installed. Run: pip install "dashlab[recipes]"')
    if "bitsandbytes" not in sys.modules and find_spec("bitsandbytes"):  # peft imports it too
        with _without_hub_kernels():
            importlib.import_module("bitsandbytes")
    return importlib.import_module(name)


@contextmanager
def _without_hub_kernels() -> Iterator[None]:
    """On some processors, importing bitsandbytes would fetch a kernel from the Hub, or say that it could not."""
    logger, modules = logging.getLogger("bitsandbytes.backends.cpu.ops"), vars(sys)["modules"]
    kernels, was_disabled = modules.get("kernels"), logger.disabled
    modules["kernels"], logger.disabled = None, True
    try:
        yield
    finally:
        logger.disabled = was_disabled
        del modules["kernels"]
        if kernels:
            modules["kernels"] = kernels
