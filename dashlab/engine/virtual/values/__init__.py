"""The values of device tensors: true ones for those that are small, and made-up ones where a program needs any."""
