"""How far each random op advances an A100's generator. Run under the referee, it prints the record."""

import json

import torch
import torch.nn.functional as F

COUNT = 4 * 108 * 2048 + 4  # one draw more than each thread's first
CALLS = {
    "uniform_": lambda x: x.uniform_(),
    "normal_": lambda x: x.normal_(),
    "normal": lambda x: torch.normal(x, 1.0),
    "exponential_": lambda x: x.exponential_(),
    "geometric_": lambda x: x.geometric_(0.5),
    "random_": lambda x: x.random_(),
    "randint": lambda x: torch.randint_like(x, 9),
    "bernoulli of a number": lambda x: x.bernoulli_(0.5),
    "bernoulli of a tensor": lambda x: x.bernoulli(),
    "dropout": lambda x: F.dropout(x, 0.1),
    "dropout of all": lambda x: torch.native_dropout(x, 1.0, True),
    "dropout2d": lambda x: F.dropout2d(x.view(1, -1, 2, 2), 0.1),
    "rrelu": lambda x: F.rrelu(x, training=True),
    "nothing": lambda x: x[:0].normal_(),
    "multinomial": lambda x: x.multinomial(1),
    "multinomial with replacement": lambda x: x[:140_000].view(-1, 2).multinomial(2, True),
    "randperm": lambda x: [torch.randperm(count, device="cuda") for count in (0, 1, 5, 40_000)],
    "gamma": lambda x: torch._standard_gamma(x[:9]),
    "dirichlet": lambda x: torch._sample_dirichlet(x[:9]),
    "poisson": lambda x: torch.poisson(x[:9]),
    "binomial": lambda x: torch.binomial(x[:9] * 8, x[:9]),
    "attention": lambda x: F.scaled_dot_product_attention(
        *[x[:720].view(3, 2, 15, 8)] * 3, dropout_p=0.1
    ),
}


def offsets():
    found = {}
    for name, call in CALLS.items():
        for dtype in (torch.float16, torch.float32, torch.float64):
            torch.manual_seed(0)
            call(torch.full((COUNT,), 0.5, dtype=dtype, device="cuda"))
            found.setdefault(name, []).append(torch.cuda.default_generators[0].get_offset())
    return found


if __name__ == "__main__":
    print(json.dumps(offsets()).replace("], ", "],\n "))
