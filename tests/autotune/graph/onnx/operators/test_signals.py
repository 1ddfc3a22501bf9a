"""STFT."""

import numpy as np
import pytest

from autotune.graph.errors import ModelError

from support.onnx_graphs import compile_model, import_model, model


@pytest.mark.parametrize(("parts", "transform"), [(1, np.fft.rfft), (2, np.fft.fft)])
def test_it_takes_a_signal_of_any_length(parts, transform):
    window, body = np.float32(np.hanning(10)), f"y = STFT<onesided={2 - parts}>(x, step, w)"
    compiled = compile_model(model(f"float[2,n,{parts}] x", body, step=4, w=window))
    for n in (10, 37):
        x = np.random.default_rng(0).standard_normal((2, n, parts), np.float32)
        signal = x[..., 0] if parts == 1 else x[..., 0] + 1j * x[..., 1]
        z = transform(np.lib.stride_tricks.sliding_window_view(signal, 10, 1)[:, ::4] * window)
        y = compiled.run({"x": x})["y"]
        np.testing.assert_allclose(y[..., 0] + 1j * y[..., 1], z, atol=1e-5)


def test_a_real_signal_may_have_two_axes_as_pytorch_exports_it():
    x, body = np.float32([[1, 2, 4, 8]]), "y = STFT(x, step, , length)"
    y = compile_model(model("float[1,4] x", body, step=1, length=3)).run({"x": x})["y"]
    z = np.fft.rfft([[[1, 2, 4], [2, 4, 8]]])
    np.testing.assert_allclose(y[..., 0] + 1j * y[..., 1], z, atol=1e-5)


def test_a_long_frame_is_refused():
    with pytest.raises(ModelError, match="the limit is 4096"):
        import_model(model("float[1,n,1] x", "y = STFT(x, step, , length)", step=1, length=5000))
