"""Watches torch.compile. Its private interfaces are confined to `dynamo`, `inductor`, `schedule` and `operators`."""
