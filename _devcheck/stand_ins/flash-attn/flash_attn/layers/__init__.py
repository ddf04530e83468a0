"""Of flash-attn's layers, only the rotary embedding, which models import beside attention."""
