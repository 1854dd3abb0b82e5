"""Where dashlab keeps what it can make again."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def cache_root() -> Path:
    return Path(os.environ.get("DASHLAB_CACHE_DIR") or user_cache_path("dashlab")).absolute()
