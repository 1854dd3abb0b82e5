"""The virtual GPU as a whole: puts its parts in place, and takes them away again."""

import importlib
from typing import Any

import torch

from dashlab.allocators.replay import replay
from dashlab.engine.virtual import accumulation, current, kernels  # noqa: F401 (they declare their rules)
from dashlab.engine.virtual.cuda.autocast import use_cuda_autocast
from dashlab.engine.virtual.cuda.card import add_device
from dashlab.engine.virtual.cuda.devices import factories, take_cuda_devices
from dashlab.engine.virtual.cuda.graphs import add_graphs
from dashlab.engine.virtual.cuda.memory import DeviceMemory
from dashlab.engine.virtual.cuda.random import add_generators
from dashlab.engine.virtual.cuda.streams import add_streams
from dashlab.engine.virtual.cuda.tensors import behave_as_cuda
from dashlab.engine.virtual.dispatch import Dispatcher, catch_operators
from dashlab.engine.virtual.distributed import be_first_rank
from dashlab.engine.virtual.host import note_redraws
from dashlab.engine.virtual.journal import Journal
from dashlab.engine.virtual.libraries import support_libraries
from dashlab.engine.virtual.modules import Modules
from dashlab.engine.virtual.patches import Patches
from dashlab.records.cards import CARDS
from dashlab.records.errors import InputError
from dashlab.records.run import Run, Source
from dashlab.records.trace import Ints, Shape

_MOST_ASSUMPTIONS = 200
_LATE_SETTINGS = (
    "The allocator's settings were put in the environment after the GPU was first used, so they are ignored. "
    "Set them at the top of the script."
)


def prepare() -> None:
    """Does the slow part of a process's first virtual GPU, so that the processes that are forked from it need not."""
    importlib.import_module("torch._dynamo")
    importlib.import_module("dashlab.engine.virtual.compiler").special_functions()
    factories()
    catch_operators()


class VirtualGpu:
    """A context in which torch has `count` cards of the kind `target`. Only the first one's memory is followed.

    `torch_version` chooses the allocator and the kernels' rules. It is by default that of the installed torch.
    """

    def __init__(self, target: str, count: int = 1, torch_version: str = "", reads_environment: bool = True) -> None:
        self.target, self.card, self.count = target, CARDS[target], count
        self.torch_version = torch_version or ".".join(torch.__version__.split(".")[:2])
        self.patches = Patches()
        self.journal = Journal()
        self.modules = Modules(self.journal)
        self.dispatcher = Dispatcher(self.patches)
        self.memory = DeviceMemory(self.journal, self.card, self.torch_version, reads_environment)
        self.kept: dict[Any, Any] = {}  # what CUDA's libraries keep for the life of a process, such as workspaces
        self.ranks = 0  # the size of the program's world, once it has started torch.distributed
        self.takes_users_tensors = False  # those made with no device, by code that was written for the CPU
        self._assumptions: dict[str, None] = {}

    def __enter__(self) -> "VirtualGpu":
        if current.in_use:
            raise InputError("A virtual GPU is already in use.")
        importlib.import_module("torch._dynamo")  # as it lists torch's functions when it is first imported
        try:
            self._start(self.patches)
        except BaseException:
            self.patches.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        with self.patches:
            self.journal.close()

    def _start(self, patches: Patches) -> None:
        patches.set(current, "in_use", self)
        self.journal.on_first_allocation = self.memory.read_environment
        importlib.import_module("dashlab.engine.virtual.compiler").support_compiler(patches)  # before torch is changed
        take_cuda_devices(patches)
        behave_as_cuda(patches)
        add_device(patches, self.card, self.count)
        add_generators(patches, self.count)
        add_streams(patches)
        add_graphs(patches)
        self.memory.answer_for_torch(patches)
        use_cuda_autocast(patches)
        kernels.choose_as_cuda_does(patches)
        self.modules.follow(patches)
        self.dispatcher.start()
        patches.wrap(torch.nn.init, "_no_grad_trunc_normal_", note_redraws)
        be_first_rank(patches, self.count)
        support_libraries(patches)

    def assume(self, sentence: str, with_line: bool = True) -> None:
        """Notes what was made up or left out, once for each line of the program that it happens at."""
        place = self.journal.sites.in_words() if with_line else ""
        self._assumptions[f"{place}: {sentence}" if place else sentence] = None

    @property
    def assumptions(self) -> list[str]:
        listed, more = list(self._assumptions)[:_MOST_ASSUMPTIONS], len(self._assumptions) - _MOST_ASSUMPTIONS
        return [*listed, f"{more:,} more are not listed."] if more > 0 else listed

    @property
    def cards_used(self) -> str:
        if self.ranks > 1:
            return f"first of {self.ranks} × {self.target}"
        return self.target if self.count == 1 else f"only one of {self.count} × {self.target} used"

    def result(self, name: str, traits: list[str], step_of_chunk: Ints, shapes: list[Shape]) -> Run:
        """As `Recorder.result`."""
        trace = self.journal.trace(step_of_chunk, shapes)
        if self.memory.has_late_settings():
            self.assume(_LATE_SETTINGS, with_line=False)
        source = Source(name, "predicted", traits, self.target, str(torch.__version__))
        placement = replay(trace, self.memory.choice)
        return Run(source, trace, placement, assumptions=self.assumptions, keepers=self.journal.keepers.found)
