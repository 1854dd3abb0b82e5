"""The tasks that make a run, and the two kinds that features build theirs on: `Study` and `FollowUp`."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from dashlab.records.cards import CARDS, card_name
from dashlab.records.law import FoundLaw
from dashlab.records.models.info import ModelInfo, Setup
from dashlab.records.placement import AllocatorChoice
from dashlab.records.run import Run
from dashlab.records.run_options import Offer, declared_options, run_option
from dashlab.records.shapes import ShapeStream
from dashlab.records.tasks import Result, Task
from dashlab.records.trace import Shape


@dataclass(frozen=True)
class Describe(Task[ModelInfo]):
    """Reads a model's options and dimensions."""

    done_by = "dashlab.engine.running.model_jobs:describe_model"
    model: str  # a built-in name or an absolute path
    setup: Setup = field(default_factory=Setup)
    options: dict[str, str] = field(default_factory=dict)
    generate: bool = False  # which adds a dimension

    def model_to_load(self) -> str:
        return self.model


@dataclass(frozen=True)
class Record(Task[Run]):
    """Runs or predicts a model over a shape stream. Each `run_option` is also a flag, a control and a part of links."""

    done_by = "dashlab.engine.running.model_jobs:run_or_predict"
    model: str
    stream: ShapeStream = field(default_factory=ShapeStream)
    options: dict[str, str] = field(default_factory=dict)
    setup: Setup = field(default_factory=Setup, kw_only=True)
    # A prediction is placed under this, and its deciding steps are checked under it. By default, PyTorch's on the card.
    choice: AllocatorChoice | None = field(default=None, kw_only=True)

    train: bool = run_option(
        False, Offer(help="run forward, backward and the optimizer", label="Mode", words=("inference", "training"))
    )
    generate: bool = run_option(
        False,
        Offer(
            help="run generate(): the prompt, then the dimension new_tokens with a KV cache",
            label="Generate",
            about="Run the prompt and then new tokens with a KV cache, as `generate()` does.",
            shown_if=lambda run: not run.train,
        ),
    )
    cache: Literal["growing", "static"] = run_option(
        "growing",
        Offer(
            help="default: growing, as in transformers",
            label="KV cache",
            about="A growing cache is made anew for each token. A static one is made once, at its full length.",
            needs="generate",
        ),
    )
    optimizer: Literal["adamw", "adamw-fused", "adamw-8bit", "sgd", "none"] = run_option(
        "adamw", Offer(help="default: adamw", label="Optimizer", needs="train")
    )
    lora: int = run_option(
        0,
        Offer(
            help="freeze the weights, and add peft's LoRA adapters of this rank",
            label="LoRA rank",
            about="Freeze the weights, and train peft's adapters of this rank. With 0, every weight is trained.",
            metavar="RANK",
        ),
    )
    lora_targets: str = run_option(
        "",
        Offer(
            help="the layers that get adapters (default: every linear layer but the head)",
            label="LoRA targets",
            about="Names of layers, as in `q_proj,v_proj`. By default, every linear layer but the head.",
            needs="lora",
            metavar="A,B",
        ),
    )
    quantize: Literal["off", "nf4", "int8"] = run_option(
        "off",
        Offer(
            help="bitsandbytes' 4-bit or 8-bit weights",
            label="Quantize",
            about="Store the linear layers' weights in 4 or 8 bits, with bitsandbytes.",
        ),
    )
    accumulate: int = run_option(
        1,
        Offer(
            help="micro-batches in a step, each of the given shape",
            label="Micro-batches in a step",
            about="Accumulate the gradients of this many batches before each step of the optimizer.",
            needs="train",
            metavar="N",
            least=1,
        ),
    )
    chunked_loss: bool = run_option(
        False,
        Offer(
            help="a language model's loss that never holds all the logits",
            label="Chunked loss",
            about="Compute a language model's logits and loss for a few tokens at a time.",
            needs="train",
        ),
    )
    checkpoint: bool = run_option(
        False,
        Offer(
            help="in training, checkpoint the activations of each repeated block",
            label="Checkpoint activations",
            about="Keep only each repeated block's input, and compute its activations again in the backward pass.",
            needs="train",
        ),
    )
    dtype: Literal["float32", "bfloat16", "float16"] = run_option(
        "float32",
        Offer(help="of the weights and the inputs", label="Data type", about="Of the weights and the inputs."),
    )
    autocast: Literal["off", "bfloat16", "float16"] = run_option(
        "off",
        Offer(help="mixed precision", label="Autocast", about="Mixed precision, by `torch.autocast`.", bare="bfloat16"),
    )
    compile: Literal["off", "static", "dynamic", "auto"] = run_option(
        "off",
        Offer(
            help="torch.compile",
            label="Compile",
            about="Record the run under `torch.compile`, to see what fusion saves. Compiling takes a while.",
        ),
    )
    gpus: int = run_option(
        1,
        Offer(
            help="in a prediction, train on this many GPUs and show one's memory",
            label="GPUs",
            about="The figures are those of one GPU, and each GPU takes a batch of the given shape.",
            needs="train",
            shown_if=lambda run: run.predict,
            metavar="N",
            least=1,
        ),
    )
    parallel: Literal["ddp", "fsdp"] = run_option(
        "ddp",
        Offer(
            help="how several GPUs share the work (default: ddp)",
            label="Parallel",
            about="With DDP each GPU holds the whole model. FSDP2 shards the weights, gradients and optimizer state.",
            needs="gpus",
        ),
    )
    kernel_caches: bool = run_option(
        True,
        Offer(
            help="turn off oneDNN's per-shape caches, to compare resident memory",
            label="Kernel caches",
            about="oneDNN keeps a compiled kernel for every shape it has seen. Turn that off to compare resident "
            "memory.",
            shown_if=lambda run: not run.predict and run.device == "cpu",
        ),
    )
    trace_every_step: bool = run_option(
        False,
        Offer(
            help="in a prediction, use no formulas: the slow truth to compare with",
            label="Trace every step",
            about="Use no formulas for the sizes. This is slow, and gives the same result.",
            shown_if=lambda run: run.predict,
        ),
    )
    # The sidebar puts these three as one question: where to run.
    predict: bool = run_option(False, Offer(help="predict a run on a GPU, without running it"))
    target: str = run_option(
        "", Offer(help=f"the card to predict for: {', '.join(CARDS)}", metavar="CARD", read=card_name)
    )
    device: Literal["cpu", "cuda"] = run_option("cpu", Offer(help="where a real run takes place"))

    def model_to_load(self) -> str:
        return self.model

    def mode_traits(self) -> list[str]:
        """How titles name the options."""
        traits = [self._task_trait(), self.dtype]
        if self.autocast != "off":
            traits.append(f"autocast to {self.autocast}")
        if self.compile != "off":
            traits.append(f"{self.compile} compile")
        if self.quantize != "off":
            traits.append(f"{self.quantize} weights")
        if self.lora:
            traits.append(f"LoRA of rank {self.lora}" + (f" on {self.lora_targets}" if self.lora_targets else ""))
        return traits + self._training_traits() if self.train else traits

    def _task_trait(self) -> str:
        if self.train:
            return f"training with {'no optimizer' if self.optimizer == 'none' else self.optimizer}"
        return f"generation with a {self.cache} cache" if self.generate else "inference"

    def _training_traits(self) -> list[str]:
        applies = {
            "checkpointed": self.checkpoint,
            "chunked loss": self.chunked_loss,
            f"{self.accumulate} micro-batches in a step": self.accumulate > 1,
            f"one of {self.gpus} GPUs under {self.parallel.upper()}": self.gpus > 1,
        }
        return [trait for trait, is_so in applies.items() if is_so]

    @property
    def description(self) -> Describe:
        return Describe(self.model, self.setup, self.options, self.generate)

    @property
    def placed_under(self) -> AllocatorChoice:
        """Of a prediction."""
        capacity_bytes = CARDS[self.target].capacity_bytes if self.target in CARDS else None
        return self.choice or AllocatorChoice(capacity_bytes=capacity_bytes)

    @property
    def makes_state_in_first_step(self) -> bool:
        """Whether the first step leaves memory behind, so that it takes a second to see the peak."""
        return self.train and (self.optimizer.startswith("adamw") or self.gpus > 1)

    @property
    def steps_at_one_shape(self) -> int:
        """How many a run takes if its shapes are fixed and it is given no number."""
        return 2 if self.makes_state_in_first_step else 1

    def with_usual_steps(self) -> "Record":
        if self.stream.steps is None and self.stream.count_steps() == 1:
            return replace(self, stream=replace(self.stream, steps=self.steps_at_one_shape))
        return self

    def hides_optimizer_state(self, shapes: list[Shape]) -> bool:
        """The first step runs without that state, so its shape's need is not seen unless a later one is as large."""
        first, *later = shapes
        is_covered = any(all(shape[name] >= size for name, size in first.items()) for shape in later)
        return self.makes_state_in_first_step and not is_covered


RUN_OPTIONS = declared_options(Record)


DEFAULT_TARGET = "a100-80gb"
DEFAULT_SCRIPT_STEPS = 30


@dataclass(frozen=True)
class RunScript(Task[Run]):
    """Runs an unmodified script as `python` would, on a virtual GPU or for real."""

    done_by = "dashlab.engine.scripts.job:run_script"
    script: str  # an absolute path, or the name of a module
    arguments: list[str] = field(default_factory=list)
    folder: str = ""  # the working folder; by default the script's own. A module needs one
    is_module: bool = False  # as with `python -m`
    predict: bool = True
    target: str = DEFAULT_TARGET  # of a prediction
    gpus: int = 1  # of a prediction; with more, the script runs as the first rank of that many
    torch_version: str = ""  # whose kernels and allocator a prediction follows; by default the installed one
    device: str = "auto"  # of a real run: "cpu", "cuda", "cuda:N", or whichever the script uses
    steps: int = DEFAULT_SCRIPT_STEPS  # after which it is stopped
    environment: dict[str, str] = field(default_factory=dict)  # variables to set, such as PYTORCH_CUDA_ALLOC_CONF
    job_folder: str = ""  # filled in by the worker, which must still write there when the guard is in force
    entry: str = ""  # if `script` is a zip, the member to run. The worker unpacks it before the engine is called

    @property
    def name(self) -> str:
        return self.script if self.is_module else Path(self.entry or self.script).name

    @property
    def working_folder(self) -> Path:
        return Path(self.folder) if self.folder else Path(self.script).parent

    def model_to_load(self) -> str:
        """Only running it shows where a module lies, so a name in the working folder stands for it."""
        return str(self.working_folder / self.script)


@dataclass(frozen=True)
class Open(Task[Run]):
    """Reads a saved run or a PyTorch snapshot."""

    done_by = "dashlab.analysis.opening.files:open_run"
    path: str
    name: str
    device_index: int | None = None

    def data_files(self) -> dict[str, str]:
        return {self.path: self.name}


@dataclass(frozen=True)
class Study(Task[Result]):
    """Puts its own question to a model. `run` says which model, in what mode and on which shapes."""

    run: Record

    def model_to_load(self) -> str:
        return self.run.model


@dataclass(frozen=True)
class FindLaw(Study[FoundLaw]):
    """Traces a model until its law covers a first step and a later one at nearly every shape within the spans.

    The run's own stream is covered wherever the model can run it. It also gives the dimensions that have no span.
    """

    done_by = "dashlab.engine.running.model_jobs:find_law"
    spans: dict[str, tuple[int, int]]  # the least and the largest size of each dimension


@dataclass(frozen=True)
class FollowUp(Task[Result]):
    """Builds on the run that another task returns. Its function takes that run after the task."""

    of: Record | RunScript | Open


@dataclass(frozen=True)
class Replay(FollowUp[Run]):
    """Places a trace anew."""

    done_by = "dashlab.analysis.opening.placing:replay_run"
    choice: AllocatorChoice


@dataclass(frozen=True)
class RebuildStep(FollowUp[Run]):
    """Gives the run of a long stream under that choice, with one more step among those whose blocks it keeps."""

    done_by = "dashlab.analysis.opening.placing:rebuild_step"
    choice: AllocatorChoice
    step: int  # counted from 0


RunSpec = Record | RunScript | Open | Replay


def source_of(spec: RunSpec) -> Record | RunScript | Open:
    """The job that makes its trace."""
    return spec.of if isinstance(spec, Replay) else spec
