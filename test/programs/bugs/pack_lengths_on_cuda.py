"""Sequence lengths are counted on the GPU, but packing wants them on the CPU.

source: https://github.com/facebookresearch/fairseq/pull/3557
raises: RuntimeError
message: 'lengths' argument should be a 1D CPU int64 tensor
"""

import sys

import torch
from torch.nn.utils.rnn import pack_padded_sequence

FIXED = sys.argv[1:] == ["fixed"]


def pack_tokens(tokens, padding=0):
    lengths = (tokens != padding).sum(dim=1)  # BORN
    if FIXED:
        lengths = lengths.cpu()
    return pack_padded_sequence(tokens.float(), lengths, batch_first=True)  # FAILS


tokens = torch.tensor([[4, 5, 6], [7, 8, 0], [9, 0, 0]], device="cuda")
packed = pack_tokens(tokens)
assert packed.batch_sizes.tolist() == [3, 2, 1]
assert packed.data.tolist() == [4.0, 7.0, 9.0, 5.0, 8.0, 6.0]
print("ok")
