"""What other libraries need in order to run on the virtual GPU. None is imported unless the program imports it.

transformers' own loader runs, without its threads, so its allocations come in their real order. It reads the headers
and small tensors of local weights, or else the headers on the Hub, or else only the config. A `.bin` or `.pt` file that
another library asks for by name is downloaded. Kernels from the Hub are not fetched. Under `device_map="auto"`, the
host is taken to have room for the rest.

A checkpoint lists a tensor that has no values and holds no data for it, so only a virtual GPU can load it. A real
checkpoint is mapped and not read, unless it has the format from before torch 1.6.

The state of bitsandbytes' paged optimizers lies outside PyTorch's allocator, so it is listed and not counted. If
flash-attn is not installed, its import succeeds, and its functions allocate as PyTorch's own flash attention does.
"""

from dashlab.engine.virtual.libraries.accelerate import support_accelerate
from dashlab.engine.virtual.libraries.aliases import Aliases
from dashlab.engine.virtual.libraries.bitsandbytes import support_bitsandbytes
from dashlab.engine.virtual.libraries.flash_attn import support_flash_attn
from dashlab.engine.virtual.libraries.hub import support_hub
from dashlab.engine.virtual.libraries.safetensors import support_safetensors
from dashlab.engine.virtual.libraries.torch_files import support_torch_files
from dashlab.engine.virtual.libraries.torchvision import support_torchvision
from dashlab.engine.virtual.libraries.transformers import support_transformers
from dashlab.engine.virtual.patches import Patches


def support_libraries(patches: Patches) -> None:
    aliases = Aliases(patches)
    support_torch_files(patches)
    support_safetensors(patches, aliases)
    support_hub(patches, aliases)
    support_bitsandbytes(patches)
    support_transformers(patches)
    support_accelerate(patches, aliases)
    support_flash_attn(patches)
    support_torchvision(patches)
    aliases.start()
