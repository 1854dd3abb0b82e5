"""The configs that need no network."""

from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from huggingface_hub import errors

from dashlab.engine.models.load import load_model
from dashlab.jobs.validation import resolve_model
from dashlab.records.errors import InputError
from dashlab.records.models.info import Setup
from dashlab.workloads.well_known import KNOWN_MODELS

# Of the published checkpoints, with tied weights counted once.
PUBLISHED_PARAMETERS = {
    "llama-3.1-8b": 8_030_261_248,
    "llama-3.1-70b": 70_553_706_496,
    "llama-3.2-1b": 1_235_814_400,
    "qwen2.5-7b": 7_615_616_512,
    "qwen2.5-1.5b": 1_543_714_304,
    "mistral-7b": 7_241_732_096,
    "gpt2": 124_439_808,
    "bert-base": 109_514_298,
    "vit-base": 86_567_656,
    "t5-base": 222_903_552,
    "whisper-small": 241_734_912,
}


@pytest.fixture(autouse=True)
def _no_network(monkeypatch):
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, **__: pytest.fail("It was fetched."))


@pytest.mark.parametrize("name", KNOWN_MODELS)
def test_each_has_its_published_number_of_parameters(name):
    model = load_model(resolve_model(name), Setup(), {})
    with torch.device("meta"):
        assert sum(parameter.numel() for parameter in model.build().parameters()) == PUBLISHED_PARAMETERS[name]
    assert model.name == name


def test_a_name_on_the_hub_gives_the_same_config():
    short, long = (Path(resolve_model(name)) for name in ("Llama-3.1-8B", "meta-llama/Llama-3.1-8B-Instruct"))
    assert short.read_bytes() == long.read_bytes()


def test_a_folder_of_that_name_wins(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "gpt2").mkdir()
    (tmp_path / "gpt2/config.json").write_text("{}")
    assert resolve_model("gpt2") == str(tmp_path / "gpt2/config.json")


def test_a_misspelt_name_gets_the_hubs_answer_and_a_hint(monkeypatch):
    def refuse(*_, **__):
        answer = SimpleNamespace(status_code=403, headers={}, request=None)
        raise errors.LocalEntryNotFoundError("Not cached.") from errors.HfHubHTTPError("Forbidden.", response=answer)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse)
    with pytest.raises(InputError, match=r"answered 403, .* Did you mean llama-3\.1-8b\?"):
        resolve_model("lama-3.1-8b")
