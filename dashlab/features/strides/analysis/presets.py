"""Chains to start from."""

from dashlab.features.strides.records.chains import Chain

PRESETS = {
    "Splitting heads for attention": Chain("x.view(2, 3, 2, 4).transpose(1, 2)", (2, 3, 8)),
    "A transpose, then a copy": Chain("x.t().contiguous()", (4, 6)),
    "A view that fails": Chain("x.view(2, 3, 2, 4).transpose(1, 2).view(4, 3, 4)", (2, 3, 8)),
    "A bug that batch 1 hides": Chain("x.view(1, 3, 2, 4).transpose(1, 2).view(2, 3, 4)", (1, 3, 8)),
    "channels_last": Chain("x.to(memory_format=torch.channels_last)", (2, 3, 2, 4)),
    "channels_last, lost at batch 1": Chain("x.reshape(x.shape)", (1, 3, 2, 4), memory_format="channels_last"),
    "Splitting q, k and v": Chain("x.chunk(3, dim=-1)[1]", (4, 6)),
    "A mask keeps its input's order": Chain("(x.t() > 9).view(-1)", (4, 6)),
    "Selecting by a mask": Chain("x[x % 3 == 0]", (4, 6)),
    "Broadcasting": Chain("x.unsqueeze(0).expand(4, 6)", (6,)),
    "Sliding windows": Chain("x.unfold(0, 4, 2)", (12,)),
    "A slice of a preallocated buffer": Chain("x[:3, :5]", (6, 8)),
    "One token that keeps them all": Chain("x[:, 0].contiguous()", (1, 256, 512)),
    "A batch of images": Chain("x.permute(0, 2, 3, 1)", (8, 3, 224, 224)),
    "Several steps at once": Chain("x.view(2, 3, 4).permute(0, 2, 1)[:, ::2].reshape(-1)", (4, 6)),
}
