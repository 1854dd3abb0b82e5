"""`torch.cuda` and `torch.accelerator`, answering for the virtual GPU."""
