"""Charts of graphs and kernels."""
