"""Every format that a model can come in, behind one interface.

A `.pt2` runs in the mode that it was exported in, and keeps no names for its dimensions. The type float32 leaves alone
the types that a file gives its own weights.

Of an ordinary Python file, only the statements that the model needs are run. A config object's fields become options.
Constant arguments at the place where the file makes the model become defaults, unless it makes it in several ways. A
model that returns its loss trains on that. A top-level import that fails leaves its names undefined, and stops only a
model that uses them. A tuple or dict of inputs is spread over the arguments of `forward`, unless that takes one.

Code that names CUDA behaves the same with and without a GPU. On the CPU its tensors stay there, `torch.cuda`'s calls do
nothing or describe an A100, and it is told of no GPU unless it insists on one. In a prediction its branch for the GPU
is taken, and a tensor that it makes with no device during a step counts as the GPU's. Several GPUs count as one. Custom
kernels, Triton and CUDA graphs need a real GPU.

A parameter of a model file's `inputs` named `lengths` gets each sample's true length in a padded batch. Otherwise it
keeps its default or, if it has none, gets a full length for every sample.
"""
