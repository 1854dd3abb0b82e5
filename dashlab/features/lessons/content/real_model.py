"""The full-size model that some lessons predict, and its fine-tune."""

from dataclasses import replace

from dashlab.features.lessons.analysis.training_step import TrainingStep, training_step
from dashlab.jobs.hub import fetch_config
from dashlab.records.run import Run
from dashlab.records.shapes import ShapeStream
from dashlab.records.specs import Record
from dashlab.workloads.well_known import KNOWN_MODELS

MODEL, MODEL_TITLE = "llama-3.2-1b", "Llama 3.2 1B"
VOCABULARY: int = KNOWN_MODELS[MODEL].config["vocab_size"]
PREDICTED = ["Predicted for an A100 with 80 GB"]
LENGTHS = [256, 1024, 4096]


def predicted(shapes: ShapeStream) -> Record:
    return Record(str(fetch_config(MODEL)), shapes, dtype="bfloat16", predict=True, target="a100-80gb")


def fine_tune() -> Record:
    """One step at each of `LENGTHS`, after a first step in which AdamW makes its state."""
    lengths = [LENGTHS[0], *LENGTHS]
    return replace(predicted(ShapeStream({"batch": "1", "seq": ",".join(map(str, lengths))}, len(lengths))), train=True)


def fine_tune_code(tokens: int, forward: str = "model(tokens, labels=tokens)") -> str:
    """Like the prediction, it keeps the output, and so the logits, until the step ends."""
    return (
        f'tokens = torch.randint({VOCABULARY}, (1, {tokens}), device="cuda")\n'
        "for step in range(2):  # AdamW makes its state in the first\n"
        f"    output = {forward}\n"
        "    output.loss.backward()\n"
        "    optimizer.step()\n"
        "    optimizer.zero_grad()\n"
        "    del output"
    )


def steps_by_length(run: Run) -> dict[int, TrainingStep]:
    return {length: training_step(run, step, VOCABULARY) for step, length in enumerate(LENGTHS, 1)}
