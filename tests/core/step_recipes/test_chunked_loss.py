"""The chunked loss gives the model's own value and gradients, holds no whole logits, and refuses what it cannot do."""

import json

import pytest
import torch

from dashlab.records.errors import InputError
from tests.core.step_recipes.running import gradients, model_file, predicted

SMALL = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 97}
DECODER = SMALL | {"num_key_value_heads": 2, "head_dim": 8, "pad_token_id": 0}
CONFIGS = {
    "shifted": DECODER | {"model_type": "llama"},
    "capped and tied": DECODER | {"model_type": "gemma2", "final_logit_softcapping": 0.05},
    "scaled": DECODER | {"model_type": "granite", "logits_scaling": 0.1},
    "masked": SMALL | {"model_type": "bert", "architectures": ["BertForMaskedLM"]},
    "encoder-decoder": {"model_type": "t5", "d_model": 16, "d_ff": 16, "d_kv": 4, "num_layers": 1, "vocab_size": 97},
}
OWN_MODEL = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(50, 8), nn.Linear(8, 50)
    def forward(self, tokens):
        logits = self.head(self.embedding(tokens))
        return {}
def build(): return Net()
def inputs(batch=3, seq=11): return torch.randint(50, (batch, seq))
"""


def assert_same_gradients(model, shape=None):
    (own, own_output), (chunked, output) = (gradients(model, shape, chunked_loss=is_on) for is_on in (False, True))
    assert own
    torch.testing.assert_close(chunked, own)
    torch.testing.assert_close(getattr(output, "loss", output), getattr(own_output, "loss", own_output))


@pytest.mark.parametrize("kind", CONFIGS)
def test_a_hugging_face_model_keeps_its_loss_and_gradients(kind, tmp_path):
    (path := tmp_path / "config.json").write_text(json.dumps(CONFIGS[kind]))
    assert_same_gradients(path, {"batch": 2, "seq": 13})


def test_the_built_in_decoder_keeps_its_loss_and_gradients():
    assert_same_gradients("decoder", {"batch": 1, "prompt": 3, "new_tokens": 2})


@pytest.mark.parametrize(
    "loss",
    [
        "F.cross_entropy(logits[:, :-1].reshape(-1, logits.size(-1)), tokens[:, 1:].flatten(), ignore_index=7)",
        "F.cross_entropy(logits.transpose(1, 2), tokens, label_smoothing=0.1, reduction='sum')",
        "F.cross_entropy(logits[tokens > 9], tokens[tokens > 9], weight=torch.arange(50.0))",
        "nn.CrossEntropyLoss(reduction='none')(2 * logits.flatten(0, 1), tokens.flatten()).square().mean()",
        "F.cross_entropy(logits.transpose(1, 2), tokens, reduction='none')[:, 1:].mean()",
    ],
)
def test_an_own_model_keeps_its_loss_and_gradients(loss, tmp_path):
    assert_same_gradients(model_file(tmp_path, OWN_MODEL.format(loss)))


@pytest.mark.parametrize(
    ("loss", "reason"),
    [
        ("logits.log_softmax(-1).mean()", "does more with its logits"),
        ("F.cross_entropy(logits[..., :40].flatten(0, 1), tokens.flatten() % 40)", "does more with its logits"),
        ("logits", "is not a cross-entropy"),
    ],
)
def test_another_use_of_the_logits_is_refused(loss, reason, tmp_path):
    with pytest.raises(InputError, match=f"{reason}.*does not suit it"):
        predicted(model_file(tmp_path, OWN_MODEL.format(loss)), chunked_loss=True)


def test_a_model_with_no_vocabulary_is_refused():
    with pytest.raises(InputError, match="no linear layer that gives logits over a vocabulary"):
        predicted("cnn", chunked_loss=True)


def test_no_tensor_holds_all_the_logits():
    shape, narrow = {"batch": 64, "prompt": 512, "new_tokens": 1}, {"width": "8", "layers": "1", "heads": "1"}
    runs = [predicted("decoder", shape, 1, options=narrow, chunked_loss=is_on) for is_on in (False, True)]
    logits_bytes = 64 * 512 * 1000 * 4
    whole, chunked = (run.trace.size.max() for run in runs)
    assert whole == logits_bytes > 3 * chunked
