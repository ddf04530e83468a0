"""Where the supported torch releases give the tests different things to expect."""

import torch

HAS_JIT_TRACE = hasattr(torch.jit, "trace")
DYNAMO_TRACES_STR_SUBCLASSES = torch.__version__ >= "2.13"
# x[indices] = number then calls index_fill_, and uploads nothing.
ASSIGNING_A_NUMBER_FILLS = torch.__version__ >= "2.16"
# Before, varlen_attn calls cuDNN's backward op with its arguments in the wrong order.
VARLEN_TRAINS_ON_CUDNN = torch.__version__ >= "2.14"
CTC_LOSS_IS_DETERMINISTIC = torch.__version__ >= "2.16"
NORMAL_READS_ITS_STD = torch.__version__ < "2.14"
KEEPS_BLAS_WORKSPACES = torch.__version__ < "2.16"
FUSES_ADAGRAD = torch.__version__ >= "2.12"
