"""This times forward plus backward of three `jit` functions in PyTorch's autograd, beside Inductor.

Each is a plain NumPy formula, made a `torch_op`, whose gradient `registry.grad` generates. Its
peers are the same formula and PyTorch's own function for it, in eager mode and under Inductor; a
column gives the faster of the two. Every gradient is checked against eager's, in float64. Then a
small model with all three trains beside its eager twin.

    python benchmarks/gradients.py [--threads 1 2] [--time 6] [--rows rms_norm]
"""

import argparse
import copy
import os
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from common import format_threads, keep_freed_memory, print_header, print_row, time_calls
from peers import isa_handicaps

import autotune
import registry
import tensorc
from registry.operator import Operator

Function = Callable[..., torch.Tensor]

EPS = 1e-6
TOLERANCE = 1e-4  # of a gradient's largest magnitude
TRAINING_STEPS = 60


@registry.jit
def rms_norm(x, w):
    return x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + EPS) * w


@registry.jit
def swiglu(gate, up):
    return gate / (1 + np.exp(-gate)) * up


@registry.jit
def cross_entropy(logits, labels):
    shifted = logits - logits.max(axis=-1, keepdims=True)
    picked = np.take_along_axis(shifted, labels[:, None], axis=-1)[:, 0]
    return np.mean(np.log(np.exp(shifted).sum(axis=-1)) - picked)


def torch_rms_norm(x, w):
    return x / torch.sqrt(torch.mean(x * x, -1, keepdim=True) + EPS) * w


def torch_swiglu(gate, up):
    return gate / (1 + torch.exp(-gate)) * up


def torch_cross_entropy(logits, labels):
    shifted = logits - logits.amax(-1, keepdim=True)
    picked = shifted.gather(-1, labels[:, None])[:, 0]
    return torch.mean(torch.log(torch.exp(shifted).sum(-1)) - picked)


@dataclass(frozen=True)
class Row:
    """A Row is one function, in our spelling and in two of PyTorch's."""

    op: Operator
    formula: Function
    native: Function
    shape: tuple[int, int]
    second_input: Callable[[int, int], torch.Tensor]

    def inputs(self) -> list[torch.Tensor]:
        tensors = torch.randn(self.shape), self.second_input(*self.shape)
        return [x.requires_grad_(x.is_floating_point()) for x in tensors]


ROWS = {
    row.op.name: row
    for row in (
        Row(
            rms_norm,
            torch_rms_norm,
            lambda x, w: F.rms_norm(x, w.shape, w, EPS),
            (2048, 1024),
            lambda _, n: torch.randn(n),
        ),
        Row(swiglu, torch_swiglu, lambda gate, up: F.silu(gate) * up, (512, 2816), torch.randn),
        Row(
            cross_entropy,
            torch_cross_entropy,
            F.cross_entropy,
            (256, 32000),
            lambda m, n: torch.randint(n, (m,)),
        ),
    )
}


def step(function: Function, inputs: Sequence[torch.Tensor], seed: torch.Tensor) -> list:
    """Runs forward and backward, and returns the result and the gradients."""
    result = function(*inputs)
    return [result, *torch.autograd.grad(result, [x for x in inputs if x.requires_grad], seed)]


def check(name: str, found: Sequence[torch.Tensor], expected: Sequence[torch.Tensor]) -> None:
    for one, right in zip(found, expected, strict=True):
        if not (one - right).abs().max() <= TOLERANCE * right.abs().max():
            raise SystemExit(f"{name} differs from eager PyTorch in float64")


def tune(row: Row, inputs: Sequence[torch.Tensor], seed: torch.Tensor, seconds: float) -> None:
    arrays = [x.detach().numpy() for x in inputs]
    autotune.tune(row.op, *arrays, time=seconds / 2, progress=False)
    autotune.tune(registry.grad(row.op), *arrays, seed.numpy(), time=seconds / 2, progress=False)


def time_row(row: Row, threads: int, args: argparse.Namespace) -> None:
    """Prints a row's times. Its peers are timed again beside the tuned kernels."""
    inputs, name = row.inputs(), row.op.name
    seed = torch.randn(row.formula(*inputs).shape)
    wide = [x.detach().double().requires_grad_() if x.requires_grad else x for x in inputs]
    expected = step(row.formula, wide, seed.double())
    torch.compiler.reset()  # Inductor's code is for one thread count
    functions = {
        "ours": autotune.torch_op(row.op),
        "eager": row.formula,
        "eager native": row.native,
        "Inductor": torch.compile(row.formula, dynamic=False),
        "Inductor native": torch.compile(row.native, dynamic=False),
    }
    calls = {key: partial(step, function, inputs, seed) for key, function in functions.items()}
    for label in ("untuned", "tuned") if args.time else ("untuned",):
        if label == "tuned":
            tune(row, inputs, seed, args.time)
        for key, call in calls.items():
            check(f"{name}: {key}", call(), expected)
        times = {k: one.seconds for k, one in time_calls(calls, args.rounds, threads).items()}
        eager, inductor = (min(times[k], times[f"{k} native"]) for k in ("eager", "Inductor"))
        cells = [f"{1e3 * seconds:.2f}" for seconds in (eager, inductor, times["ours"])]
        shape = "×".join(map(str, row.shape))
        print_row(f"{name} {shape}", label, *cells, f"{inductor / times['ours']:.2f}×")


class Model(torch.nn.Module):
    """A Model predicts a token from the one before, with an embedding and a gated MLP."""

    def __init__(self, tokens: int = 256, width: int = 64, hidden: int = 176) -> None:
        super().__init__()
        self.embedding = torch.nn.Embedding(tokens, width)
        self.gamma = torch.nn.Parameter(torch.ones(width))
        self.gate, self.up = (torch.nn.Linear(width, hidden) for _ in range(2))
        self.down, self.head = torch.nn.Linear(hidden, width), torch.nn.Linear(width, tokens)

    def forward(self, tokens, labels, norm: Function, gated: Function, loss: Function):
        x = self.embedding(tokens)
        normalized = norm(x, self.gamma)
        x = x + self.down(gated(self.gate(normalized), self.up(normalized)))
        return loss(self.head(x), labels)


def train(model: Model, functions: Sequence[Function]) -> list[float]:
    """Returns the loss at each step of learning a permutation of the tokens."""
    generator, count = torch.Generator().manual_seed(0), model.embedding.num_embeddings
    successors = torch.randperm(count, generator=generator)
    optimizer, losses = torch.optim.Adam(model.parameters(), 2e-3), []
    for _ in range(TRAINING_STEPS):
        tokens = torch.randint(count, (128,), generator=generator)
        loss = model(tokens, successors[tokens], *functions)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def compare_training() -> None:
    model = Model()
    eager = train(copy.deepcopy(model), [row.native for row in ROWS.values()])
    ours = train(model, [autotune.torch_op(row.op) for row in ROWS.values()])
    worst = max(abs(a - b) / b for a, b in zip(ours, eager, strict=True))
    print(
        f"\nIn {TRAINING_STEPS} steps, a small model's loss goes from {ours[0]:.4f} to "
        f"{ours[-1]:.4f}, and in eager mode to {eager[-1]:.4f}. They differ by at most {worst:.0e}."
    )
    if not worst < 1e-3:
        raise SystemExit("the model doesn't train to eager's loss")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", nargs="*", choices=ROWS, default=list(ROWS))
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--time", type=float, default=6, help="seconds to tune each row; 0 skips")
    parser.add_argument("--rounds", type=int, default=11)
    args = parser.parse_args()
    os.environ["AUTOTUNE_SHIPPED_RECORDS"] = "0"
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # or its workers start up during the timing
    keep_freed_memory()
    torch.manual_seed(0)
    print(f"{tensorc.Target().device_name}; torch {torch.__version__}", *isa_handicaps(), sep="\n")
    with tempfile.TemporaryDirectory() as folder:
        registry.use_database(Path(folder) / "gradients.db")
        for threads in args.threads:
            torch.set_num_threads(threads)
            tensorc.set_num_threads(threads)
            title = f"Forward plus backward, {format_threads(threads)}"
            times = "eager (ms)", "Inductor (ms)", "ours (ms)"
            print_header(title, "schedules", *times, "against Inductor", labels=2)
            for name in args.rows:
                time_row(ROWS[name], threads, args)
        compare_training()


if __name__ == "__main__":
    main()
