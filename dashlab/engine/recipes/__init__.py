"""The ways to make a job smaller, applied with the libraries that users apply them with.

LoRA is `LoraConfig(r=RANK, target_modules="all-linear")`, with no dropout and with float32 adapters over a half base. A
classifier's head is trained in full. In a user's own model the head is the last linear layer outside the repeated
blocks, and stays frozen. peft also adapts experts, through a full-sized copy of each layer's.

Quantized weights keep bitsandbytes' defaults, so 4-bit layers compute in float32 with no double quantization. Training
goes through `prepare_model_for_kbit_training`, which casts the other weights to float32. 8-bit layers keep their inputs
even when checkpointed, and are taken to meet no outliers. Experts and subclasses of `nn.Linear` stay full-sized, as in
transformers. What loading would leave in the allocator's cache is not counted.

A config's own quantization is followed for bitsandbytes, AWQ, GPTQ, FP8, MXFP4 and compressed-tensors, the last with no
sparsity or quantized KV cache. Only bitsandbytes' kernels run. For the others the weights are taken to stay packed,
with one matrix unpacked at a time. transformers unpacks them all if it lacks the kernels, and the option
`quantization=none` covers that case. Such weights take LoRA, but no full training and no FSDP2.

The chunked loss takes an eighth of the tokens at a time. It refuses a model that does anything to its logits but scale,
cap or reshape them and call `cross_entropy`. Checkpointing is not reentrant. Outside transformers it wraps the members
of the outermost `nn.ModuleList`s, or else `nn.Sequential`s.

DDP has its defaults, with `no_sync` for all but the last micro-batch and `find_unused_parameters` where needed. FSDP2
shards each repeated block and then the root, and reduces after every micro-batch. Under autocast it gathers in that
type and reduces in float32. It refuses quantized weights and 8-bit AdamW.
"""
