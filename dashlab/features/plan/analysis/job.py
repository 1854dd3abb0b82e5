"""What decides which changes suit a job."""

from dataclasses import dataclass

from dashlab.records.cards import has_bfloat16
from dashlab.records.models.info import ModelInfo
from dashlab.records.specs import Record

_BATCH_NAMES = ("batch", "batch_size")
_HALF_TYPES = ("bfloat16", "float16")


@dataclass(frozen=True)
class PlannedJob:
    run: Record
    info: ModelInfo
    sizes: dict[str, str]  # of all its dimensions, as they are written
    published_dtype: str
    has_batch_norm: bool
    is_from_config: bool  # so that a script would load it with transformers
    is_quantized: bool
    has_checkpointing_switch: bool = False
    blocks: str = ""  # the repeated ones, as Python

    @property
    def batch_name(self) -> str:
        return next((name for name in _BATCH_NAMES if name in self.sizes), "")

    @property
    def batch(self) -> int | None:
        """None if it has none, or if it varies."""
        text = self.sizes.get(self.batch_name, "").strip()
        return int(text) if text.isdecimal() else None

    @property
    def half_type(self) -> str:
        """The 16-bit type that its card has, and that the job uses if it uses one."""
        if self.run.autocast != "off":
            return self.run.autocast
        return "bfloat16" if has_bfloat16(self.run.target) else "float16"

    @property
    def is_published_in_half(self) -> bool:
        return self.published_dtype in _HALF_TYPES

    @property
    def computes_in_float32(self) -> bool:
        """In training, where peft casts what is not quantized."""
        return self.run.dtype == "float32" or self.is_quantized

    def model_option(self, name: str) -> str:
        """Empty if the model has no such option."""
        defaults = {option.name: str(option.default) for option in self.info.options}
        return self.run.options.get(name, defaults.get(name, "")).lower()

    def effective_batch(self, run: Record) -> int | None:
        """Of that edit of the job's run."""
        if self.batch is None:
            return None
        batch = int(run.stream.dimensions.get(self.batch_name, self.batch))
        return batch * run.accumulate * run.gpus if run.train else batch
