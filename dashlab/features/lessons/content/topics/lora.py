"""What LoRA saves, and what it does not."""

from dataclasses import replace

from dashlab.features.lessons.analysis.training_step import TrainingStep
from dashlab.features.lessons.charts import category_pairs
from dashlab.features.lessons.content.common import about_equal
from dashlab.features.lessons.content.lesson import Conclusion, Control, Evidence, Lesson, PageLink
from dashlab.features.lessons.content.real_model import (
    LENGTHS,
    MODEL_TITLE,
    PREDICTED,
    fine_tune,
    fine_tune_code,
    steps_by_length,
)
from dashlab.records.run import Run
from dashlab.records.sizes import format_beside_card as size
from dashlab.records.specs import Record
from dashlab.records.trace import Category

RANK = 16


def jobs(tokens: int) -> list[Record]:
    return [fine_tune(), replace(fine_tune(), lora=RANK)]


def _case(tokens: int, full: TrainingStep, lora: TrainingStep) -> Evidence:
    return Evidence(
        f"At {tokens:,} tokens, the peak is {size(lora.peak_bytes)} with LoRA and {size(full.peak_bytes)} without.",
        2 * lora.peak_bytes <= full.peak_bytes,
    )


def _change(subject: str, before: int, after: int) -> str:
    if about_equal(before, after, within=0.02):
        return f"{subject} stay at about {size(before)}."
    return f"{subject} {'fall' if after < before else 'rise'} from {size(before)} to {size(after)}."


def _sizes(step: TrainingStep) -> dict[Category, int]:
    lasting = (Category.WEIGHTS, Category.GRADIENTS, Category.OPTIMIZER_STATE)
    return {kind: step.most(kind) for kind in lasting} | {Category.ACTIVATIONS: step.stored_activations_bytes}


def conclude(results: list[Run], tokens: int) -> Conclusion:
    full, lora = map(steps_by_length, results)
    pair = {"full": _sizes(full[tokens]), "LoRA": _sizes(lora[tokens])}
    trained = [sizes[Category.GRADIENTS] + sizes[Category.OPTIMIZER_STATE] for sizes in pair.values()]
    activations = [sizes[Category.ACTIVATIONS] for sizes in pair.values()]
    top_bytes = max(max(_sizes(step).values()) for step in (*full.values(), *lora.values()))
    return Conclusion(
        sentence=f"{_change('Gradients and optimizer state', *trained)} {_change('Stored activations', *activations)}",
        cases=[_case(length, full[length], lora[length]) for length in LENGTHS],
        charts={"Each kind of tensor, with LoRA and without": category_pairs(pair, top_bytes)},
        provenance=PREDICTED,
        code=(
            f'model = peft.get_peft_model(model, peft.LoraConfig(r={RANK}, target_modules="all-linear"))\n'
            "optimizer = torch.optim.AdamW(each for each in model.parameters() if each.requires_grad)\n"
            f"{fine_tune_code(tokens)}"
        ),
        link=PageLink("pages/plan.py", "Find what makes your own model fit"),
    )


LESSON = Lesson(
    slug="lora",
    title="What LoRA saves",
    claim="LoRA trains so few weights that it at least halves a fine-tune's memory.",
    setup=(
        f"{MODEL_TITLE} is trained in bfloat16 with AdamW, once in full and once with LoRA of rank {RANK}. "
        "Each step takes one text, and three lengths are tried."
    ),
    why=(
        "LoRA freezes the weights and trains small adapters beside them. A frozen weight needs no gradient and no "
        "optimizer state. That saving is the same at every length. The backward pass still goes through every layer, "
        "so the activations are still stored. They even grow, because the library peft gives each adapter a float32 "
        "copy of its input. To shrink activations, checkpoint them."
    ),
    conclude=conclude,
    controls=[Control("tokens", "Tokens in the text", LENGTHS, 4096)],
    jobs=jobs,
    needs="peft",
)
