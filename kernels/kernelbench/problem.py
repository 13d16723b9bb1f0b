"""A problem in KernelBench's form: SwiGLU's gate, with a learnt scale. `solution.py` solves it."""

import torch

rows = 64
columns = 512


class Model(torch.nn.Module):
    def __init__(self, columns):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.randn(columns))

    def forward(self, gate, value):
        return torch.nn.functional.silu(gate) * value * self.scale


def get_init_inputs():
    return [columns]


def get_inputs():
    return [torch.randn(rows, columns), torch.randn(rows, columns)]
