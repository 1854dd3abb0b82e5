"""The changes that a plan tries, the search among them, and its sentences.

In training the rungs are: no change to the numerics; mixed precision; 8-bit AdamW; both; bfloat16 weights; those with
8-bit AdamW; LoRA; and LoRA on 16-bit, 8-bit and then 4-bit weights. In inference they are no change, and then 16-bit,
8-bit and 4-bit weights. Frozen weights start in 16 bits if they were published so.

FSDP2 is tried over enough GPUs, up to 64, that the weights, gradients and optimizer state take at most half of each.
The lines for 8-bit AdamW give Trainer the optimizer's class, since `optim="adamw_bnb_8bit"` keeps the embeddings' state
in 32 bits.

Smaller batches are accumulated in training, so the effective batch stays the same. They count as other numerics for a
model with batch normalisation. The combination that is recommended has always been predicted itself.
"""
