import importlib
import sys

import pytest
from support import ROOT


@pytest.fixture(scope="module")
def flash():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "_devcheck/stand_ins/flash-attn")
        for name in ("bert_padding", "losses.cross_entropy", "ops.triton.layer_norm"):
            importlib.import_module(f"flash_attn.{name}")
        yield sys.modules["flash_attn"]
    for name in [name for name in sys.modules if name.startswith("flash_attn")]:
        del sys.modules[name]
