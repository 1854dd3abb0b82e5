"""A Hugging Face config, built by transformers' own classes with random weights. No remote code is ever run.

`heads` chooses the class, and `feeds` chooses its inputs and labels by what its `forward` takes. Images have the
config's size, or else that of the usual processor, whose limits on pixels or tiles are not in the config. Audio is at
16 kHz, and Whisper and the audio-language models pad every clip to 30 seconds. An image's tokens are counted by running
the encoder once on the virtual GPU. A family that takes its images in some other form gets text alone.

In training, an image has 8 objects (the option `objects`), CTC has 15 characters a second, and wav2vec2 trains its
feature encoder (the option `freeze_feature_encoder`). Layers that would be dropped at random all run, as the worst
case. A model with no loss trains on the mean of its first output.
"""
