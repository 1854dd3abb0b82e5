"""The lines that make each change, in a script that uses transformers' Trainer and in a plain loop."""

from dataclasses import dataclass, field

from dashlab.features.plan.analysis.job import PlannedJob

_EACH_BLOCK = "for block in blocks:"


@dataclass(frozen=True)
class Lines:
    """Several changes can add to one call, so its arguments are kept apart until they are written."""

    imports: list[str] = field(default_factory=list)
    first: list[str] = field(default_factory=list)  # before the model is loaded
    loading: list[str] = field(default_factory=list)  # arguments of from_pretrained
    blocks: list[str] = field(default_factory=list)  # names them, which must come before peft wraps the model
    model: list[str] = field(default_factory=list)
    trainer_arguments: list[str] = field(default_factory=list)
    trainer: list[str] = field(default_factory=list)  # once those arguments are made
    loop: list[str] = field(default_factory=list)  # what a plain loop's script does before that loop
    autocast: str = ""  # these three shape the loop itself
    batch: int = 0
    micro_batches: int = 0

    def __add__(self, other: "Lines") -> "Lines":
        """Each of the loop's settings comes from one change at most, so adding them keeps it."""
        return Lines(**{name: own + getattr(other, name) for name, own in vars(self).items()})

    def for_trainer(self) -> list[str]:
        arguments = list(dict.fromkeys(self.trainer_arguments))
        return self._with_opening([*_call("args = TrainingArguments", "...", arguments), *self.trainer])

    def for_loop(self) -> list[str]:
        return self._with_opening([*self.loop, *self._step()])

    def _step(self) -> list[str]:
        forward = ["loss = model(**batch).loss"]
        if self.autocast:
            forward = [f'with torch.autocast("cuda", torch.{self.autocast}):', *_indented(forward)]
        loader = [f"loader = DataLoader(dataset, batch_size={self.batch})"] if self.batch else []
        if (count := self.micro_batches) < 2:
            return [*loader, *(forward if self.autocast else [])]
        update = [f"if index % {count} == 0:", *_indented(["optimizer.step()", "optimizer.zero_grad()"])]
        body = [*forward, f"(loss / {count}).backward()", *update]
        return [*loader, "for index, batch in enumerate(loader, 1):", *_indented(body)]

    def _with_opening(self, rest: list[str]) -> list[str]:
        loading = _call("model = model_class.from_pretrained", "name", self.loading)
        blocks = self.blocks[:1] if _EACH_BLOCK in (*self.model, *rest) else []
        return [*dict.fromkeys(self.imports), *self.first, *loading, *blocks, *self.model, *rest]


def _indented(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _call(function: str, first: str, arguments: list[str]) -> list[str]:
    if len(arguments) < 2:
        return [f"{function}({first}, {argument})" for argument in arguments]
    return [f"{function}(", *(f"    {argument}," for argument in (first, *arguments)), ")"]


_TRAINED = "[p for p in model.parameters() if p.requires_grad]"
# Otherwise Trainer keeps whole gradients on each GPU between the micro-batches of a step.
_SYNC_EACH_BATCH = 'accelerator_config={"gradient_accumulation_kwargs": {"sync_each_batch": True}}'
_TASK_TYPES = {
    "ForQuestionAnswering": "QUESTION_ANS",
    "ForTokenClassification": "TOKEN_CLS",
    "Classification": "SEQ_CLS",
    "ForMultipleChoice": "SEQ_CLS",
}
SDPA = Lines(loading=['attn_implementation="sdpa"'])
FUSED_ADAMW = Lines(
    trainer_arguments=['optim="adamw_torch_fused"'], loop=[f"optimizer = torch.optim.AdamW({_TRAINED}, fused=True)"]
)
ADAMW_8BIT = Lines(
    imports=["from bitsandbytes.optim import AdamW8bit"],
    trainer=[
        '# With optim="adamw_bnb_8bit", Trainer would keep the embeddings\' state in 32 bits, which takes more.',
        'trainer = Trainer(..., optimizer_cls_and_kwargs=(AdamW8bit, {"lr": args.learning_rate}))',
    ],
    loop=[f"optimizer = AdamW8bit({_TRAINED})"],
)
GENERATE = Lines(loop=["output = model.generate(**batch, max_new_tokens=1)"])
STATIC_CACHE = Lines(loop=['output = model.generate(**batch, cache_implementation="static")'])


def allocator_setting(alloc_conf: str) -> Lines:
    place = "# Put the next line at the top of the script. It is ignored once anything is on the GPU."
    return Lines(imports=["import os"], first=[place, f'os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "{alloc_conf}"'])


def weights_in(dtype: str, job: PlannedJob) -> Lines:
    if job.is_from_config:
        return Lines(loading=[f"dtype=torch.{dtype}"])
    return Lines(model=[f"model.to(torch.{dtype})  # and its floating-point inputs"])


def _naming_blocks(job: PlannedJob) -> list[str]:
    return [f"blocks = {job.blocks or '[...]  # the members of its outermost lists of layers that have weights'}"]


def checkpointing(job: PlannedJob) -> Lines:
    if not job.has_checkpointing_switch:
        return Lines(
            imports=["from functools import partial", "from torch.utils.checkpoint import checkpoint"],
            blocks=_naming_blocks(job),
            model=[_EACH_BLOCK, "    block.forward = partial(checkpoint, block.forward, use_reentrant=False)"],
        )
    return Lines(
        trainer_arguments=["gradient_checkpointing=True", 'gradient_checkpointing_kwargs={"use_reentrant": False}'],
        loop=['model.gradient_checkpointing_enable({"use_reentrant": False})'],
    )


def chunked_loss(job: PlannedJob) -> Lines:
    line = "chunk_loss(model.get_output_embeddings())" if job.is_from_config else "chunk_loss(head)  # its last layer"
    return Lines(imports=["from dashlab import chunk_loss"], model=[line])


def autocast(dtype: str) -> Lines:
    if dtype == "bfloat16":
        return Lines(trainer_arguments=["bf16=True"], autocast=dtype)
    scaling = "# Scale the loss with torch.amp.GradScaler, so that small gradients are not lost."
    return Lines(trainer_arguments=["fp16=True"], loop=[scaling], autocast=dtype)


def quantized(method: str, job: PlannedJob) -> Lines:
    settings = 'load_in_4bit=True, bnb_4bit_quant_type="nf4"' if method == "nf4" else "load_in_8bit=True"
    loaded = Lines(
        imports=["from transformers import BitsAndBytesConfig"],
        loading=[f"quantization_config=BitsAndBytesConfig({settings})"],
    )
    if not job.is_from_config:
        layer = 'Linear4bit(..., quant_type="nf4")' if method == "nf4" else "Linear8bitLt(..., has_fp16_weights=False)"
        loaded = Lines(model=[f"# Build each nn.Linear but the head as bitsandbytes.nn.{layer}."])
    prepared = Lines(
        imports=["from peft import prepare_model_for_kbit_training"],
        model=["model = prepare_model_for_kbit_training(model, use_gradient_checkpointing=False)"],
    )
    return loaded + prepared if job.run.train else loaded


def lora(rank: int, job: PlannedJob) -> Lines:
    """With a task's type, peft also trains its new head."""
    class_name = job.info.setup.class_name if job.is_from_config else ""
    task = next((f', task_type="{task}"' for end, task in _TASK_TYPES.items() if class_name.endswith(end)), "")
    return Lines(
        imports=["from peft import LoraConfig, get_peft_model"],
        model=[f'model = get_peft_model(model, LoraConfig(r={rank}, target_modules="all-linear"{task}))'],
    )


def accumulation(batch: int, count: int, job: PlannedJob) -> Lines:
    """With a batch of 0, the loader stays as it is."""
    arguments = [f"per_device_train_batch_size={batch}"] if batch else []
    arguments.append(f"gradient_accumulation_steps={count}")
    if job.run.gpus > 1 and job.run.parallel == "fsdp":
        arguments.append(_SYNC_EACH_BATCH)
    return Lines(trainer_arguments=arguments, batch=batch, micro_batches=count)


def fsdp(gpus: int, job: PlannedJob) -> Lines:
    imports, policy = "fully_shard", ""
    if job.run.autocast != "off":
        imports = "MixedPrecisionPolicy, fully_shard"
        policy = f", mp_policy=MixedPrecisionPolicy(torch.{job.run.autocast}, torch.float32)"
    return Lines(
        first=[f"# Start {gpus} processes with torchrun, and leave the model on the CPU until it is sharded."],
        blocks=_naming_blocks(job),
        trainer_arguments=["fsdp=True", _SYNC_EACH_BATCH],
        loop=[
            f"from torch.distributed.fsdp import {imports}",
            _EACH_BLOCK,
            f"    fully_shard(block{policy})",
            f"fully_shard(model{policy})",
        ],
    )
