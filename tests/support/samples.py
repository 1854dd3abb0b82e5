"""Small inputs that several features' tests use."""

NET = """\
from torch import nn

class Net(nn.Module):
    def __init__(self, width=8):
        super().__init__()
        self.conv = nn.Conv2d(3, width, 3, stride=2, padding=1)

    def forward(self, image):
        return self.conv(image).relu()

if __name__ == "__main__":
    raise SystemExit("the training script ran")
"""


FRAGMENTED = (
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 3.00 GiB. GPU 1 has a total capacity of 23.64 GiB "
    "of which 1.12 GiB is free. Of the allocated memory 15.30 GiB is allocated by PyTorch, and 6.74 GiB is reserved "
    "by PyTorch but unallocated. If reserved but unallocated memory is large try setting "
    "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True to avoid fragmentation."
)


def backend(body="return graph.forward"):
    return (
        "from dashlab.engine.compiling import inductor\n"
        f"def backend(graph, inputs):\n    {body}\n"
        "inductor.compile_graph = backend"
    )
