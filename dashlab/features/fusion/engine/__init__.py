"""Watches torch.compile. Its private interfaces are confined to `dynamo`, `inductor`, `schedule` and `operators`.

No public interface returns a fusion plan, so a new version of torch may need changes here. Inductor's graph caches are
off during a capture, because a hit would skip the scheduler.
"""
