"""The icicle's tree, of a real model and of a real snapshot."""

import plotly.graph_objects as go
import torch
from torch import nn

import dashlab
from dashlab.analysis.answers.breakdown import deciding_rows
from dashlab.analysis.answers.tree import holder_tree
from dashlab.charts.icicle import icicle


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Linear(64, 64)

    def forward(self, x):
        return self.up(x).exp()


class Stacked(nn.Module):
    def __init__(self):
        super().__init__()
        self.h = nn.Sequential(*(Layer() for _ in range(5)))

    def forward(self, x):
        return self.h(x)


def tree_of(result, *options):
    return holder_tree(result._analysed.trace, deciding_rows(result._analysed), *options)


def names_in(branch):
    return {branch.name}.union(*map(names_in, branch.children.values()))


def test_repeated_layers_are_one_branch():
    model = Stacked()
    with dashlab.record() as run:
        model(torch.ones(1024, 64))
    tree = tree_of(run.result, "module")
    (layers,) = tree.children["Stacked"].children.values()
    assert (layers.name, len(layers.layers)) == ("h.*", 5)
    assert layers.children["activations"].bytes == 5 * 1024 * 64 * 4
    assert layers.children["up"].children["weights"].bytes == sum(weight.nbytes for weight in model.parameters())
    assert "h.* ×5" in icicle(tree).data[0].labels


def test_a_switch_shows_the_libraries_frames_and_every_box_holds_its_children(shared):
    result = dashlab.load(shared / "snapshots" / "lm-small-ctx512-nograd.pickle")
    own, every = tree_of(result, "stack", False), tree_of(result, "stack", True)
    assert own.bytes == every.bytes == result.peak_requested_bytes
    assert [any("_call_impl" in name for name in names_in(tree)) for tree in (own, every)] == [False, True]
    (boxes,) = go.Figure(icicle(every).to_dict()).data
    for box, held in zip(boxes.ids, boxes.values, strict=True):
        assert sum(value for parent, value in zip(boxes.parents, boxes.values, strict=True) if parent == box) <= held
