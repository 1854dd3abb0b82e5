"""Records every allocation of code that really runs.

Events come from torch's profiler, and lines and modules from a line tracer that puts marks among them. The profiler is
restarted between steps, at most every 20 ms, or every few thousand lines in a loop that marks no steps. That bounds its
memory, and what stays is about 110 bytes for each allocation. On CUDA the memory history decides sizes and addresses,
and the labels are joined to it by address. There the retries and the capacity come from torch itself.

`loop` turns every fault into a warning that no filter hides, and saves what it has. A path that cannot be written sends
the run to the temporary files. If torch keeps no history, as under `backend:cudaMallocAsync`, only the host is
recorded. If `torch.profiler` is already running, a GPU's history has no labels and the CPU is not recorded. A recording
inside another records nothing, and nor does a forked child.

`signals` saves the run on SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2 and SIGXCPU, and then lets the signal act. A
process that hangs in native code is saved and ended five seconds later, unless it has a handler of its own.

On the CPU, only the recording thread's allocations are seen, and NumPy's memory counts once it is a model's weight,
input or output. `unseen_frees` deals with tensors that another thread frees.

A run on the CPU asks for other memory than one on a GPU. oneDNN's convolutions and LSTM copy their weights and
activations, and fused attention's buffers depend on the number of threads. Optimizers go tensor by tensor, Python
numbers become small tensors, and the temporaries of `build()` count. Raw workspace has no shape, and a result that no
operator reads may lack one too.
"""
