"""flash-attn's loss."""
