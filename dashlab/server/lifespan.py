"""What the server does once, before its first visitor."""

import gc
import importlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from dashlab.jobs.systems import SYSTEMS
from dashlab.ui.session.access import is_shared, join_code
from dashlab.ui.session.waiting import runner


@asynccontextmanager
async def lifespan(app: object) -> AsyncIterator[None]:
    runner()  # so that torch loads in the fork server while the browser opens
    # Streamlit collects garbage after every script run, and going through the libraries' objects would delay each
    # repaint by 0.1 s. So load them all now, and exempt them.
    _import_views()
    gc.freeze()
    print(f"  {SYSTEMS}\n", flush=True)
    if is_shared():
        print(f"\n  This server is shared. Visitors need the join code: {join_code()}\n", flush=True)
    yield


def _import_views() -> None:
    package = Path(__file__).parents[1]
    for file in package.rglob("*.py"):
        parts = file.relative_to(package).with_suffix("").parts
        if "ui" in parts and file.stem != "__init__":
            importlib.import_module(".".join(["dashlab", *parts]))
