"""Each way of saving is tried over an existing file and in a new folder, and what it wrote is read back."""

import bz2
import gzip
import io
import logging.handlers
import shutil
import sqlite3
import tarfile
import tempfile
import zipfile
from contextlib import closing
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet
import pytest
import safetensors.torch
import tokenizers
import torch

from dashlab.engine.scripts.guard.files.copying import LARGE_BYTES


def one(number):
    return torch.tensor([float(number)])


def frame(number):
    return pd.DataFrame({"loss": [number]})


def layer(number):
    linear = torch.nn.Linear(1, 1)
    torch.nn.init.constant_(linear.bias, number)
    return linear


def save_mapped(path, number):
    np.memmap(path, "int64", "w+", shape=1)[:] = number


def save_raw(path, number):
    with io.FileIO(path, "w") as file:
        file.write(bytes([number]))


def save_by(opener):
    def save(path, number):
        with opener(path, "wb") as file:
            file.write(bytes([number]))

    return save


def load_by(opener):
    def load(path):
        with opener(path, "rb") as file:
            return file.read()[0]

    return load


def save_archive(path, number):
    with tarfile.open(path, "w") as archive:
        archive.addfile(tarfile.TarInfo(str(number)))


def load_archive(path):
    with tarfile.open(path) as archive:
        return int(archive.getnames()[0])


def save_zip(path, number):
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(str(number), "")


def save_atomically(path, number):
    with tempfile.NamedTemporaryFile(dir=Path(path).parent), tempfile.NamedTemporaryFile("w", delete=False) as file:
        file.write(str(number))
    Path(file.name).replace(path)


def save_row(path, number):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("pragma journal_mode=wal")
        database.execute("create table if not exists losses (loss)")
        database.execute("insert into losses values (?)", [number])


def load_row(path):
    with closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as database:
        return database.execute("select max(loss) from losses").fetchone()[0]


def tokenizer(number):
    return tokenizers.Tokenizer(tokenizers.models.WordPiece({"a": number}, unk_token="a"))


def save_vocabulary(path, number):
    Path(path).mkdir(exist_ok=True)
    written = tokenizers.models.WordPiece({str(number): 0}, unk_token="a").save(path)
    assert written == [f"{path}/vocab.txt"]


def load_vocabulary(path):
    (word,) = tokenizers.Tokenizer(tokenizers.models.WordPiece.from_file(f"{path}/vocab.txt")).get_vocab()
    return int(word)


WAYS = {
    "torch": (lambda path, n: torch.save(one(n), path), torch.load),
    "torch mapped": (lambda path, n: torch.save(one(n), path), lambda path: torch.load(path, mmap=True)),
    "jit": (lambda path, n: torch.jit.trace(layer(n), one(0)).save(path), lambda path: torch.jit.load(path)(one(0))),
    "safetensors": (
        lambda path, n: safetensors.torch.save_file({"w": one(n)}, path),
        lambda path: safetensors.torch.load_file(path)["w"],
    ),
    "tokenizer": (
        lambda path, n: tokenizer(n).save(path),
        lambda path: tokenizers.Tokenizer.from_file(path).token_to_id("a"),
    ),
    "vocabulary": (save_vocabulary, load_vocabulary),
    "npy": (lambda path, n: np.save(f"{path}.npy", n), lambda path: np.load(f"{path}.npy")),
    "savetxt": (lambda path, n: np.savetxt(path, [n]), np.loadtxt),
    "tofile": (lambda path, n: np.array([n]).tofile(path), lambda path: np.fromfile(path, "int64")[0]),
    "memmap": (save_mapped, lambda path: np.memmap(path, "int64", "r")[0]),
    "csv": (lambda path, n: frame(n).to_csv(path), lambda path: pd.read_csv(path).loss[0]),
    "parquet": (lambda path, n: frame(n).to_parquet(path), lambda path: pd.read_parquet(path).loss[0]),
    "partitions": (
        lambda path, n: frame(n).assign(part="a").to_parquet(path, partition_cols=["part"], basename_template="{i}"),
        lambda path: pd.read_parquet(path).loss.item(),
    ),
    "feather": (
        lambda path, n: pa.feather.write_feather(frame(n), path),
        lambda path: pa.feather.read_feather(path).loss[0],
    ),
    "arrow csv": (
        lambda path, n: pa.csv.write_csv(pa.table(frame(n)), path),
        lambda path: pa.csv.read_csv(path)["loss"][0].as_py(),
    ),
    "arrow file": (save_by(lambda path, mode: pa.OSFile(path, mode)), load_by(lambda path, _: pa.memory_map(path))),
    "sqlite": (save_row, load_row),
    "fsspec": (save_by(fsspec.open), load_by(fsspec.open)),
    "gzip": (save_by(gzip.open), load_by(gzip.open)),
    "bz2": (save_by(bz2.open), load_by(bz2.open)),
    "FileIO": (save_raw, load_by(lambda path, _: io.FileIO(path))),
    "tar": (save_archive, load_archive),
    "zip": (save_zip, lambda path: int(zipfile.Path(path).root.namelist()[-1])),
    "tempfile": (save_atomically, lambda path: int(Path(path).read_text())),
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_every_way_of_saving_reads_back_and_changes_nothing(project, unharmed, subtests):
    for name, (save, _) in WAYS.items():
        save(f"old/{name}", 1)
    with unharmed():
        Path("new").mkdir()
        for name, (save, load) in WAYS.items():
            with subtests.test(name):
                assert load(f"{project}/old/{name}") == 1
                for number, path in enumerate([f"old/{name}", f"{project}/old/{name}", f"{project}/new/{name}"], 2):
                    save(path, number)
                    assert load(path) == number
        Path("new").rename("renamed")
        assert [name for name, (_, load) in WAYS.items() if load(f"renamed/{name}") != 4] == []


def test_a_real_file_is_read_by_native_code_under_its_new_name_only(project, unharmed):
    torch.save(one(1), "old/last.pt")
    with unharmed():
        Path("old").rename("older")
        assert torch.load(project / "older/last.pt", mmap=True) == 1
        with pytest.raises(RuntimeError):
            torch._C.PyTorchFileReader(f"{project}/old/last.pt")


def test_a_log_rotates(unharmed):
    with unharmed() as guard:
        handler = logging.handlers.RotatingFileHandler("train.log", maxBytes=12, backupCount=2)
        handler.emit(logging.makeLogRecord({"msg": "made up"}))
        handler.close()
        assert [path.read_text() for path in sorted(Path().glob("*.log*"))] == ["made up\n", "real line\n"]
    assert guard.notes() == [
        "The script changed or removed train.log. That happened only in a temporary copy, and your files "
        "are as they were.",
        "The script wrote train.log.1. That went to a temporary folder and was not kept.",
    ]


def test_a_large_file_is_not_copied_until_it_is_read_back(project, unharmed):
    data = np.random.default_rng(0).bytes(LARGE_BYTES)
    Path("large").write_bytes(data)
    Path("tokens").write_bytes(data)
    with unharmed() as guard:
        shutil.copy2("large", "backup")
        with Path("large").open("ab") as log:
            log.write(b"more")
        Path("large").rename("large.1")
        tokens = np.memmap("tokens")
        tokens[0] ^= 1
        assert Path("large.1").stat().st_size == LARGE_BYTES + 4
        assert sum(Path(name).stat().st_blocks * 512 for name in ("backup", "large.1")) < LARGE_BYTES / 100
        assert guard.view.find("tokens").real == str(project / "tokens")
        assert (Path("large.1").read_bytes(), Path("backup").read_bytes()) == (data + b"more", data)
        assert tokens[1:].tobytes() == data[1:]
    assert any("mapped tokens" in note for note in guard.notes())
