"""What the box takes each kind of file for, as people really write and name them."""

import gzip
import json
import pickle
import zipfile

import numpy as np
import pandas as pd
import pytest

from dashlab.features.start.formats import kind_of_file, name_for_text
from dashlab.formats.python_source import defines_a_model
from dashlab.main import GROUPS
from dashlab.records.errors import InputError
from dashlab.workloads import BUILT_IN, EXAMPLE_SCRIPT, model_path
from tests.core.interface.test_names import commands
from tests.support.places import ROOT
from tests.support.samples import FRAGMENTED

MODULE = "import torch\nclass Net(torch.nn.Module):\n    def forward(self, x):\n        return x.to(x.device)\n"
SNAPSHOT = pickle.dumps({"segments": []})
FILES = {
    "net.py": (MODULE, "model"),
    "tried.py": (f"{MODULE}if __name__ == '__main__':\n    print(Net()(torch.ones(3)).shape)\n", "model"),
    "main.py": (f"{MODULE}def main():\n    Net().cuda()\nmain()\n", "script"),
    "flat.PY": (f"{MODULE}for _ in range(3):\n    Net()(torch.ones(3)).sum().backward()\n", "script"),
    "launch.py": ("from trainer import run\nrun()\n", "script"),
    "broken.py": ("def f(:\n", "script"),
    "Config.JSON": ("\ufeff" + json.dumps({"model_type": "gpt2"}), "config"),
    "lengths.json": (json.dumps([3, 5, 8]), "log"),
    "requests.jsonl": ('{"tokens": 3}\n{"tokens": 9}\n', "log"),
    "lengths.txt": ("3\n9\n", "log"),
    "slurm-12.out": (f"epoch 1\n{FRAGMENTED}\n", "error"),
    "job.jsonl": (json.dumps({"message": FRAGMENTED}), "error"),
    "snapshot": (SNAPSHOT, "recording"),
    "snapshot.pickle.gz": (gzip.compress(SNAPSHOT), "recording"),
    "lengths.csv.gz": (gzip.compress(b"tokens\n3\n"), "log"),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_is_known_by_what_it_holds(tmp_path, name):
    content, kind = FILES[name]
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    assert kind_of_file(tmp_path / name) == kind


@pytest.mark.parametrize(
    ("source", "defines"),
    [
        (MODULE, True),
        ("def build(width=4): ...", True),
        ("class Rows(torch.utils.data.Dataset): ...\nmodel = AutoModel.from_pretrained('gpt2')", False),
        ("'''\nclass Net(nn.Module):\n'''", False),
    ],
)
def test_a_script_that_only_loads_a_model_defines_none(source, defines):
    assert defines_a_model(source.encode()) == defines


def test_the_projects_own_scripts_and_models_are_told_apart():
    scripts = [EXAMPLE_SCRIPT, *(ROOT / "benchmarks" / "scripts").glob("*.py")]
    assert [path.name for path in scripts if kind_of_file(path) != "script"] == []
    assert {kind_of_file(model_path(name)) for name in BUILT_IN} == {"model"}


def test_archives_and_tables(tmp_path):
    for name, sources in {"project.zip": ["net.py", "main.py"], "package.zip": ["net.py", "tried.py"]}.items():
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            for source in sources:
                archive.writestr(f"top/{source}", FILES[source][0])
    table = pd.DataFrame({"tokens": [3, 9]})
    table.to_excel(tmp_path / "log.xlsx")
    table.to_parquet(tmp_path / "log.parquet")
    np.save(tmp_path / "log.npy", table.tokens)
    kinds = {path.name: kind_of_file(path) for path in tmp_path.iterdir()}
    logs = dict.fromkeys(["log.xlsx", "log.parquet", "log.npy"], "log")
    assert kinds == {"project.zip": "script", "package.zip": "model", **logs}
    (tmp_path / "half.zip").write_bytes((tmp_path / "project.zip").read_bytes()[:50])
    with pytest.raises(InputError, match="truncated"):
        kind_of_file(tmp_path / "half.zip")


@pytest.mark.parametrize(
    ("text", "name"),
    [(MODULE, "pasted.py"), ('{"model_type": "gpt2"}', "config.json"), ("3, 9", "pasted.txt"), ("gpt2", "pasted.txt")],
)
def test_pasted_text_is_named_by_what_it_holds(text, name):
    assert name_for_text(text) == name


def test_the_help_lists_every_command_in_one_group():
    assert sorted(name for names in GROUPS.values() for name in names) == sorted(commands())
