"""The places in which the script's writes are real."""

import contextlib
import json
import os
import site
import sysconfig
from dataclasses import dataclass
from pathlib import Path

_DASHLAB = str(Path(__file__).parents[4])
_SHARED_WHILE_DOWNLOADING = (".lock", ".incomplete")


@dataclass(frozen=True)
class Places:
    """Every folder is a real path with a slash at its end."""

    start: str  # the working folder at the start, with no slash
    started_ns: int
    temporary: str
    own: tuple[str, ...]  # dashlab's and the compilers', in which anything may change
    downloads: tuple[str, ...]  # caches that may gain files, and keep those that they had
    installed: tuple[str, ...]  # Python's libraries, which may gain bytecode

    def takes_writes(self, path: str, status: os.stat_result | None) -> bool:
        """`status` is that of the real file at `path`, if there is one."""
        inside = f"{path}/"
        if inside.startswith(self.own):
            return True
        if inside.startswith(self.installed) and "/__pycache__/" in inside:
            return True
        if not inside.startswith(self.downloads) or _may_be_computed(inside):
            return False
        return status is None or status.st_ctime_ns >= self.started_ns or path.endswith(_SHARED_WHILE_DOWNLOADING)

    def open_to_writes(self) -> list[str]:
        return [*self.own, *self.downloads, *self.installed, "/dev/", "/proc/"]

    def save(self, folder: Path) -> None:
        (folder / "places.json").write_text(json.dumps(vars(self)))

    @staticmethod
    def load(folder: Path) -> "Places":
        fields = json.loads((folder / "places.json").read_text())
        fields |= {name: tuple(value) for name, value in fields.items() if isinstance(value, list)}
        return Places(**fields)


def _may_be_computed(path: str) -> bool:
    """`datasets` keeps what `map` and `from_generator` return beside its downloads, and a model may have made that."""
    return "/generator/" in path or ("/cache-" in path and path.endswith(".arrow/"))


def find_places(temporary: Path, own: list[Path], create: bool) -> Places:
    """`create` makes the caches that are missing, since the kernel can only be told of folders that exist."""
    from dashlab.records.cache_folder import cache_root  # which the script's child processes need not import

    caches = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    hugging_face = _named("HF_HOME", caches / "huggingface")
    downloads = [
        _named("HF_HUB_CACHE", _named("HUGGINGFACE_HUB_CACHE", hugging_face / "hub")),
        _named("HF_DATASETS_CACHE", hugging_face / "datasets"),
        _named("HF_MODULES_CACHE", hugging_face / "modules"),
        _named("TORCH_HOME", caches / "torch") / "hub",
    ]
    compilers = [
        cache_root(),
        _named("TORCHINDUCTOR_CACHE_DIR", temporary),
        _named("TRITON_CACHE_DIR", temporary),
        _named("TORCH_EXTENSIONS_DIR", caches / "torch_extensions"),
    ]
    start = Path.cwd()
    # A cache that has been pointed at the project must not open the project to writes.
    downloads, compilers = (
        [folder for folder in folders if not start.is_relative_to(folder.resolve())]
        for folders in (downloads, compilers)
    )
    if create:
        for folder in [*downloads, *compilers]:
            with contextlib.suppress(OSError):
                folder.mkdir(parents=True, exist_ok=True)
    installed = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages(), _DASHLAB]
    return Places(
        start=str(start),
        started_ns=temporary.stat().st_ctime_ns + 1,
        temporary=f"{temporary}/",
        own=_real([temporary, *own, *compilers]),
        downloads=_real(downloads),
        installed=_real([*map(Path, installed)]),
    )


def _named(variable: str, default: Path) -> Path:
    return Path(os.environ.get(variable) or default).expanduser()


def _real(folders: list[Path]) -> tuple[str, ...]:
    return tuple(f"{folder.resolve()}/" for folder in folders)
