"""Small built-in cases worth looking at. They say what to compile, never what will come of it."""

from dashlab.features.fusion.records.graphs import CaptureFusion, Mode
from dashlab.records.shapes import ShapeStream
from dashlab.records.specs import Record


def _case(
    model: str, sizes: dict[str, str], mode: Mode = "static", freezing: bool = False, **options: str
) -> CaptureFusion:
    return CaptureFusion(Record(model, ShapeStream(sizes), options), mode, freezing=freezing)


_IMAGES = {"batch": "4", "height": "64", "width": "64"}
_ROWS = {"batch": "128", "rows": "8"}
_BATCHES = {"batch": "8,16,24,33,64,1,2,0,48,5,40,16"}
_BFLOAT16 = Record("matmul_relu", ShapeStream(_ROWS), dtype="bfloat16")

PLANS = {
    "conv + bn + relu": _case("cnn", _IMAGES, stages="1"),
    "conv + bn + relu, frozen": _case("cnn", _IMAGES, freezing=True, stages="1"),
    "matmul + bias + relu": _case("matmul_relu", _ROWS),
    "matmul + relu, frozen bfloat16": CaptureFusion(_BFLOAT16, "static", freezing=True),
    "a branch on data": _case("branching", {"batch": "16"}, branch_on="data"),
    "a branch through torch.cond": _case("branching", {"batch": "16"}, branch_on="cond"),
    "an LSTM": _case("lstm", {"batch": "8", "frames": "50"}),
}
# One step is compared between modes, or with freezing if that is on. Two steps are compared with each other.
COMPARISONS = {
    "softmax over narrow rows": _case("reductions", {"batch": "1024", "width": "4"}),
    "a mean over narrow rows": _case("reductions", {"batch": "1024", "width": "4"}, reduce="mean"),
    "softmax at batch 1": _case("reductions", {"batch": "1,1024", "width": "64"}),
    "pooling windows": _case("reductions", {"batch": "1024", "width": "16,250"}, reduce="pool"),
    "a product of single rows": _case("matmul_relu", {"batch": "128", "rows": "1,8"}, product="batched"),
    "a branch on batch > 32": _case("branching", {"batch": "8,64"}),
    "conv + bn + relu, frozen": _case("cnn", _IMAGES, freezing=True, stages="1"),
}
STREAMS = {
    "a branch on batch > 32": _case("branching", _BATCHES, "dynamic"),
    "the recompile limit": _case("branching", _BATCHES, "static"),
    "a branch on data": _case("branching", {"batch": "4,8,12,6,10,14"}, "auto", branch_on="data"),
    "a branch through torch.cond": _case("branching", {"batch": "4,8,12,6,10,14"}, "auto", branch_on="cond"),
    "pooling fixes its size": _case(
        "reductions", {"batch": "8,16,8,32", "width": "16,16,40,250"}, "dynamic", reduce="pool"
    ),
}
