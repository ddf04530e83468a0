"""In flash-attn these are Triton kernels."""
