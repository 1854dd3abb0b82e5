"""A Hugging Face config, built by transformers' own classes with random weights. No remote code is ever run."""
