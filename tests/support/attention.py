"""The tests of attention share these inputs, and a check against the operator's reference."""

import numpy as np

import ops
import tensorc
from ops.attention.compute import ATTENTION
from tensorc import dtypes

from support.configs import normal

TOLERANCES = {"float64": 1e-13, "float32": 5e-6, "float16": 3e-3, "bfloat16": 3e-2}


def operands(B, H, Hkv, M, N, D, Dv=None, dtype="float32"):
    rng = np.random.default_rng([B, H, M, N])
    shapes = (B, H, M, D), (B, Hkv, N, D), (B, Hkv, N, D if Dv is None else Dv)
    return [rng.standard_normal(shape).astype(dtypes.to_numpy(dtype)) for shape in shapes]


def holed_mask(shape, dtype="bool"):
    """Returns a random mask that hides a whole block of keys, and all of some rows' keys."""
    values = normal(*shape)
    shown = values > -0.5
    shown[..., 64:192] = False
    if len(shape) > 1:
        shown[..., 1::5, :] = False
    return shown if dtype == "bool" else np.where(shown, values, -np.inf).astype(dtype)


def expected(*arrays, causal=False, scale=None):
    with np.errstate(all="ignore"):
        return ATTENTION.reference(*arrays, causal=causal, scale=scale)


def check(*arrays, target=None, **attrs):
    """Calls the operator, on the GPU of `target` if there is one, and checks its result."""
    wanted, dtype = expected(*arrays, **attrs), arrays[0].dtype
    out = np.full(wanted.shape, 77, dtype)
    if target:
        device = {"cuda": tensorc.cuda, "opencl": tensorc.opencl}[target.kind]()
        *arrays, out = (tensorc.array(one, device) for one in (*arrays, out))
    ops.attention(*arrays, out=out, **attrs)
    result = out.numpy() if target else out
    np.testing.assert_allclose(result.astype(float), wanted, 0, TOLERANCES[dtype.name])
    return result


def check_extreme_scores(q, k, v, mask, **options):
    """Checks huge scores, the lowest finite bias, and NaN both hidden and seen."""
    info = dtypes.float_info(q.dtype.name)
    q, k, mask = np.zeros_like(q), k.copy(), np.zeros_like(mask)
    q[..., 0], k[..., 0] = 1000, np.arange(k.shape[2]) % 50 * 1000  # exact, and far apart
    k[:, :, 3], mask[..., 3] = np.nan, -np.inf
    assert np.isfinite(check(q, k, v, mask, **options).astype(float)).all()
    q[...], mask[...] = 0, info.min
    assert np.isnan(check(q, k, v, mask, **options)[:, :, -1].astype(float)).all()
    k[:, :, 3] = 0
    assert check(q, k, v, mask, **options).any()
