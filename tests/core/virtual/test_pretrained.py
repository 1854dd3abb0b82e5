"""`from_pretrained` with no weights allocates as it does with them."""

import math
import os
import re
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub
import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, BitsAndBytesConfig, LlamaConfig, MixtralConfig
from transformers.utils import cached_file

from dashlab.analysis.caveats.assumptions import decisive_assumption
from dashlab.engine.virtual.gpu import VirtualGpu

SIZES = {"vocab_size": 2000, "hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 2}
COMMIT = "c" * 40


def load(name, **options):
    """The size of each request and free, and the assumptions."""
    with VirtualGpu("a100-80gb") as gpu:
        model = AutoModelForCausalLM.from_pretrained(name, device_map="auto", use_kernels=False, **options)
        assert model.device.type == "cuda"
        return [size for _, size, _ in gpu.journal.requests(0)], " ".join(gpu.assumptions)


def without_weights(folder, copy):
    return shutil.copytree(folder, copy, ignore=shutil.ignore_patterns("*.safetensors"))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Real checkpoints, by name."""
    folder = tmp_path_factory.mktemp("models")
    llama = AutoModelForCausalLM.from_config(LlamaConfig(**SIZES, tie_word_embeddings=True), dtype=torch.bfloat16)
    llama.save_pretrained(folder / "whole")
    llama.config.save_pretrained(folder / "pickled")
    torch.save(llama.state_dict(), folder / "pickled" / "pytorch_model.bin")
    experts = AutoModelForCausalLM.from_config(MixtralConfig(**SIZES, num_local_experts=4), dtype=torch.float16)
    experts.save_pretrained(folder / "sharded", max_shard_size="3MB")
    return folder


@pytest.fixture
def hub(saved, tmp_path, monkeypatch):
    """Serves the checkpoints as the Hub does, and lists the files that were sent whole."""
    sent_whole = []

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            found = re.fullmatch(r"/someone/(\w+)/resolve/\w+/(.+)", self.path)
            path = saved / found[1] / found[2] if found else None
            data = path.read_bytes() if path and path.is_file() else None
            self.send_response(404 if data is None else 200)
            if part := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
                data = data and data[int(part[1]) : int(part[2]) + 1]
            elif data and self.command == "GET":
                sent_whole.append(path.name)
            answer = {"Content-Length": len(data or b""), "X-Repo-Commit": COMMIT, "ETag": abs(hash(self.path))}
            for name, value in (answer | ({} if data else {"X-Error-Code": "EntryNotFound"})).items():
                self.send_header(name, str(value))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(data or b"")

        do_GET = do_HEAD

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    address, constants = f"http://127.0.0.1:{server.server_port}", huggingface_hub.constants
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", address)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    yield sent_whole
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("name", ["whole", "sharded"])
def test_a_config_alone_loads_as_the_real_files_do(saved, tmp_path, name):
    expected, assumed = load(saved / name)
    assert not assumed
    requests, assumed = load(without_weights(saved / name, tmp_path / name))
    assert requests == expected
    assert "No safetensors headers were found" in assumed


@pytest.mark.parametrize(("name", "like"), [("whole", "whole"), ("sharded", "sharded"), ("pickled", "whole")])
def test_a_name_on_the_hub_downloads_no_weights_and_then_works_offline(saved, hub, tmp_path, name, like):
    expected, _ = load(saved / like)
    requests, assumed = load(f"someone/{name}", revision=COMMIT)
    assert requests == expected
    assert bool(assumed) == (name == "pickled")
    assert "config.json" in hub
    cached = [path.name for path in (tmp_path / "cache").glob("*/snapshots/*/*")]
    assert all(file.endswith(".json") for file in (*hub, *cached))
    assert load(f"someone/{name}", revision=COMMIT, local_files_only=True)[0] == expected


QUANTIZATIONS = {
    "nf4": {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4", "bnb_4bit_use_double_quant": True},
    "int8": {"load_in_8bit": True},
}


@pytest.mark.parametrize("options", QUANTIZATIONS.values(), ids=QUANTIZATIONS)
def test_a_quantised_checkpoint_needs_only_its_config(saved, tmp_path, options):
    config = BitsAndBytesConfig(**options)
    real = AutoModelForCausalLM.from_pretrained(
        saved / "whole", quantization_config=config, device_map="cpu", use_kernels=False
    )
    real.save_pretrained(tmp_path / "real")
    expected, _ = load(tmp_path / "real")
    requests, _ = load(without_weights(tmp_path / "real", tmp_path / "bare"))
    # In the allocator's units, as a layer's settings are text whose length depends on the weights.
    assert [math.ceil(abs(size) / 512) for size in requests] == [math.ceil(abs(size) / 512) for size in expected]


def test_a_device_map_that_offloads_is_named_and_does_not_depend_on_the_host(tmp_path):
    LlamaConfig(hidden_size=2**15, intermediate_size=2**20, num_hidden_layers=3).save_pretrained(tmp_path)
    before = dict(os.environ)
    with VirtualGpu("b300") as gpu:
        model = AutoModelForCausalLM.from_pretrained(tmp_path, device_map="auto", dtype=torch.float16)
        assert "cpu" in model.hf_device_map.values()
        assert "disk" not in model.hf_device_map.values()
    assert "off the GPU" in decisive_assumption(gpu.assumptions, fails=False)
    assert dict(os.environ) == before


def test_other_libraries_get_a_listing_for_the_weights_that_they_download(saved, hub):
    expected = {name: one.shape for name, one in load_file(saved / "whole" / "model.safetensors").items()}
    with VirtualGpu("t4"):
        for download in (huggingface_hub.hf_hub_download, cached_file):
            path = download("someone/whole", "model.safetensors", revision=COMMIT)
            assert {name: one.shape for name, one in load_file(path).items()} == expected
    assert not hub
