"""The job behind a plan, and an edit of it as another job and as flags."""

from dataclasses import replace

from dashlab.features.plan.records import Edit, MakePlan
from dashlab.records.cards import CARDS, USUAL_CARD
from dashlab.records.errors import Flag, InputError
from dashlab.records.placement import AllocatorChoice
from dashlab.records.specs import RUN_OPTIONS, Record


def plan_job(run: Record, choice: AllocatorChoice) -> MakePlan:
    """The command and the page both build it here, so that they agree."""
    if choice.capacity_bytes is None:
        raise InputError(
            "Say what it must fit in: a card", Flag("--target rtx-4090"), " or a size", Flag("--capacity 24GiB"), "."
        )
    return MakePlan(replace(run, predict=True, device="cpu", kernel_caches=True, choice=choice))


def page_job(run: Record, choice: AllocatorChoice) -> MakePlan:
    """A page opens on a result, so it takes the usual card while there is no limit."""
    if choice.capacity_bytes is None:
        run = replace(run, target=run.target or USUAL_CARD)
        choice = replace(choice, capacity_bytes=CARDS[run.target].capacity_bytes)
    return plan_job(run, choice)


def merged(edits: list[Edit]) -> Edit:
    """A later edit's values count."""
    return Edit(
        run={name: value for edit in edits for name, value in edit.run.items()},
        shapes={name: text for edit in edits for name, text in edit.shapes.items()},
        model_options={name: text for edit in edits for name, text in edit.model_options.items()},
        alloc_conf=next((edit.alloc_conf for edit in reversed(edits) if edit.alloc_conf is not None), None),
    )


def edited(run: Record, edit: Edit) -> Record:
    choice = run.placed_under if edit.alloc_conf is None else replace(run.placed_under, alloc_conf=edit.alloc_conf)
    stream = replace(run.stream, dimensions=run.stream.dimensions | edit.shapes)
    run = replace(run, stream=stream, options=run.options | edit.model_options, choice=choice)
    return replace(run, **edit.run)  # type: ignore[arg-type]


def flags_of(edit: Edit) -> list[str]:
    words = []
    for option in RUN_OPTIONS:
        if option.name in edit.run:
            words += [option.flag] if option.kind is bool else [option.flag, str(edit.run[option.name])]
    for flag, values in (("--shape", edit.shapes), ("--option", edit.model_options)):
        words += [word for name, text in values.items() for word in (flag, f"{name}={text}")]
    return words if edit.alloc_conf is None else [*words, "--alloc-conf", edit.alloc_conf]
