"""What other libraries need in order to run on the virtual GPU. None is imported unless the program imports it."""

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
