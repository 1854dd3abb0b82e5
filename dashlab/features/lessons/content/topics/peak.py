"""Where in its step a fine-tune needs the most memory."""

from dataclasses import replace

from dashlab.features.lessons.analysis.training_step import PHASES, TrainingStep
from dashlab.features.lessons.charts import step_areas
from dashlab.features.lessons.content.common import TRANSFORMER, about_equal
from dashlab.features.lessons.content.lesson import Conclusion, Control, Evidence, Lesson, PageLink
from dashlab.features.lessons.content.real_model import (
    LENGTHS,
    MODEL_TITLE,
    PREDICTED,
    VOCABULARY,
    fine_tune,
    fine_tune_code,
    steps_by_length,
)
from dashlab.records.run import Run
from dashlab.records.sizes import format_beside_card as size
from dashlab.records.specs import Record
from dashlab.records.trace import Category

NONE, FUSED, CHUNKED = "none", "fused AdamW", "chunked loss"
_EDGE = 0.05  # the share of a phase that counts as its start or its end


def jobs(tokens: int, remedy: str) -> list[Record]:
    """The plain fine-tune comes first, to compare a remedy with."""
    plain = fine_tune()
    remedies = {FUSED: replace(plain, optimizer="adamw-fused"), CHUNKED: replace(plain, chunked_loss=True)}
    return [plain] if remedy == NONE else [plain, remedies[remedy]]


def _where(step: TrainingStep) -> str:
    share = step.share_of_phase_before_peak
    part = "at the start of" if share < _EDGE else "at the end of" if share > 1 - _EDGE else "in"
    return f"{part} the {PHASES[step.peak_phase]}"


def _case(tokens: int, step: TrainingStep) -> Evidence:
    text = f"At {tokens:,} tokens, the peak is {size(step.peak_bytes)}, {_where(step)}."
    if step.peak_phase == "forward":
        return Evidence(text, True)
    return Evidence(f"{text} The forward pass reaches {size(step.most_during('forward'))}.", False)


def _cause(step: TrainingStep) -> str:
    """Names the larger of the two short-lived things that can make a peak."""
    scratch = step.at_peak(Category.SCRATCH)
    if step.logits_bytes > scratch:
        return f"Tensors shaped like the logits hold {size(step.logits_bytes)} of it."
    return f"Scratch space holds {size(scratch)} of it."


def _effect(remedy: str, before: TrainingStep, after: TrainingStep) -> str:
    if about_equal(before.peak_bytes, after.peak_bytes, within=0.02):
        return f"The {remedy} hardly changes it."
    return f"Without the {remedy}, it is {size(before.peak_bytes)}."


def _code(tokens: int, remedy: str) -> str:
    optimizer = f"optimizer = torch.optim.AdamW(model.parameters(){', fused=True' if remedy == FUSED else ''})"
    if remedy == CHUNKED:
        forward = "with_chunked_loss(model, tokens)  # yours or a library's"
        return f"{optimizer}\n{fine_tune_code(tokens, forward)}"
    return f"{optimizer}\n{fine_tune_code(tokens)}"


def conclude(results: list[Run], tokens: int, remedy: str) -> Conclusion:
    plain, steps = steps_by_length(results[0]), steps_by_length(results[-1])
    shown = steps[tokens]
    detail = _cause(shown) if remedy == NONE else _effect(remedy, plain[tokens], shown)
    top_bytes = max(step.peak_bytes for step in (*plain.values(), *steps.values()))
    return Conclusion(
        sentence=f"The peak is {size(shown.peak_bytes)}, {_where(shown)}. {detail}",
        cases=[_case(length, step) for length, step in steps.items()],
        charts={"What tensors hold through one step": step_areas(shown, top_bytes)},
        provenance=PREDICTED,
        code=_code(tokens, remedy),
        link=PageLink(
            "pages/blocks.py",
            "See what fills a small model's peak",
            replace(TRANSFORMER, train=True),
            view="What fills the peak",
        ),
    )


LESSON = Lesson(
    slug="peak",
    title="Where a fine-tune peaks",
    claim="A fine-tune's memory peaks in the forward pass, once all the activations are stored.",
    setup=(
        f"{MODEL_TITLE} is trained in bfloat16 on one text at a time, at three lengths. Each step has a forward pass, "
        "a backward pass and an update by the optimizer, AdamW."
    ),
    why=(
        f"The logits hold {VOCABULARY:,} scores for each token. The backward pass begins by making two more tensors "
        "of that shape, while all the activations are still stored. A chunked loss makes them for only a few tokens "
        "at a time. The gradients then build up, and AdamW's update adds scratch space for every weight. Neither "
        "depends on the length. A fused AdamW needs no scratch space. A remedy helps only if it acts where the peak is."
    ),
    conclude=conclude,
    controls=[
        Control("tokens", "Tokens in the text", LENGTHS, 4096),
        Control("remedy", "Remedy", [NONE, FUSED, CHUNKED]),
    ],
    jobs=jobs,
)
