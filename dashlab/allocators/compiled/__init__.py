"""The allocators as machine code, for long traces. They must give exactly what the readable ones give."""
