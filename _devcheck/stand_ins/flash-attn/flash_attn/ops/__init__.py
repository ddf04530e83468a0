"""Of flash-attn's ops, those that need no further extension."""
