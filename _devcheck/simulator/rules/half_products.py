"""Matrix products in half precision, which most processors compute far faster in float32.

CUDA accumulates in float32 too, and rounds once.
"""

import torch

# Each with its count of tensors, and its right factor.
# Converting an `out` would hide a wrong dtype.
_PRODUCTS = [
    ("mm bmm", 2, "mat2"),
    ("addmm addmm_ _addmm_activation", 3, "mat2"),
    ("baddbmm baddbmm_ addbmm addbmm_", 3, "batch2"),
]


def _multiplies_bfloat16() -> bool:
    """oneDNN also takes bfloat16 on plain AVX-512, where it converts element by element."""
    has_instructions = getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)()
    return has_instructions and torch.backends.mkldnn.is_available()


def rows(release: int) -> str:
    """In the form of verdicts.tsv. Few processors multiply float16, so it is always converted."""
    dtypes = "Half" if _multiplies_bfloat16() else "BFloat16 Half"
    return "".join(
        f"{ops}\t{release}\tCUDA\t{' '.join('T' * count)}\t{dtypes}\t"
        f"many one {factor}=thick\taccept\tT\n"
        for ops, count, factor in _PRODUCTS
    )
