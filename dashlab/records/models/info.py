"""What a model says about itself."""

from dataclasses import dataclass, field

OptionValue = bool | int | float | str | None
Bounds = tuple[int, int | None]  # both included; None for no upper bound


@dataclass(frozen=True)
class Setup:
    """What a file that was not written for dashlab leaves unsaid. Empty fields are worked out from it."""

    class_name: str = ""
    inputs: list[str] = field(default_factory=list)  # such as "batch,3,height,width"


@dataclass(frozen=True)
class ModelOption:
    name: str
    default: OptionValue
    choices: list[OptionValue] = field(default_factory=list)


@dataclass(frozen=True)
class ModelInfo:
    summary: str
    options: list[ModelOption]
    dimensions: dict[str, int | None]  # with their default sizes
    cuda_available: bool
    ranges: dict[str, Bounds]  # those that the file states
    classes: list[str]  # to choose from
    setup: Setup  # as worked out
    takes_inputs: bool  # whether its inputs are described by the user
    stated_sizes: dict[str, int] = field(default_factory=dict)  # the largest that it was made for, limit or not
