"""A random graph is a few motifs of one family, each of which reads some earlier value."""

import random
from contextlib import suppress

from . import images, tensors, tokens
from .builder import Builder
from .case import RandomModel
from .reference import NoAnswer

OPSETS = (13, 17, 18, 21, 23)
LENGTHS = {"B": (2, 3), "S": (2, 4, 5, 9, 17), "P": (1, 3, 8), "H": (4, 5, 8)}
MOTIFS = (*tokens.MOTIFS, *images.CONVOLUTIONS, *images.BETWEEN, *tensors.MOTIFS)


def generate(seed, target="cpu"):
    rng = random.Random(seed)
    g = Builder(rng, seed, rng.choice(OPSETS))
    (family,) = rng.choices([_transformer, _cnn, _any_graph], [9, 3, 8])
    x, motifs = family(g)
    results, used = [x], []
    for motif in motifs:
        source = results[-1] if family is not _any_graph or g.chance(0.7) else g.pick(*results)
        # A motif gives up on a value that it can't take.
        with suppress(NoAnswer), g.missing(0 if motif in tensors.MOTIFS else g.pick(0, 0.1, 0.25)):
            results.append(motif(g, source))
            used.append(motif.__name__)
    outputs = [results[-1], *g.leaks, *[one for one in results if g.chance(0.15)]]
    outputs += [g.Identity(g.pick(*outputs))] if g.chance(0.1) else []
    outputs += [g.pick(g.weight([3]), g.constant([1.0, 2.0]), g.Shape(x))] if g.chance(0.1) else []
    used += ["near miss"] if g.misses else []
    settings = {"opset": g.opset, "target": target, "seed": seed, "motifs": tuple(used)}
    # Whether a NaN spreads from a hidden key is unspecified.
    has_nans = family is not _cnn and tokens.attention not in motifs and g.chance(0.15)
    case = RandomModel("", g.inputs, g.weights, has_nans=has_nans, **settings)
    case = case.pruned(g.lines, [one.name for one in outputs])
    runs, fixed = _runs(g, sorted(case.dims))
    return RandomModel(**vars(case) | {"runs": runs, "fixed": fixed})


def _runs(g, dims):
    """Returns the dimensions of each run, and those that are fixed when it is compiled."""
    first = {dim: g.pick(*LENGTHS[dim]) for dim in dims}
    fixed = {dim: length for dim, length in first.items() if g.chance(0.15)}
    runs = [first]
    for small in (1, 0):
        others = {dim: g.pick(small, small, *LENGTHS[dim][:1]) for dim in dims}
        runs += [run] if (run := others | fixed) not in runs else []
    return tuple(runs), tuple(fixed)


def _transformer(g):
    # Equal lengths let a wrong axis pass for the right one.
    shape = g.pick("B", "B", 1, 4), g.pick("S", "S", 4, 8), g.pick(4, 8, 8, 16)
    motifs = [g.pick(*tokens.MOTIFS) for _ in range(g.pick(1, 1, 2))]
    motifs += [g.pick(*tensors.MOTIFS)] if g.chance(0.25) else []
    is_flat = tokens.attention not in motifs and g.chance(0.25)
    return g.input(shape[is_flat:]), motifs


def _cnn(g):
    N, C, H, W = g.pick("B", 1, 1), g.pick(3, *images.CHANNELS), g.pick("H", 4, 8), g.pick(4, 8, 5)
    motifs = [g.pick(*images.CONVOLUTIONS), *g.rng.choices(images.BETWEEN, k=g.pick(0, 1, 1, 2))]
    motifs += [g.pick(*images.CONVOLUTIONS)] if g.chance(0.85) else []
    motifs += [g.pick(*tensors.MOTIFS)] if g.chance(0.2) else []
    if g.chance(0.25):
        return g.Transpose(g.input([N, H, W, C]), perm=[0, 3, 1, 2]), motifs
    return g.input([N, C, H, W]), motifs


def _any_graph(g):
    shape = [g.pick("B", "S", 1, 2, 3, 4, 4, 8, 13) for _ in range(g.pick(1, 2, 2, 3, 3, 4))]
    return g.input(shape), g.rng.choices(tensors.MOTIFS, k=g.rng.randint(2, 6))
