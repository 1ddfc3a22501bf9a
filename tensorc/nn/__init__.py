"""The layers of neural networks over `te` tensors are plain computes, with no schedule.

```python
X = te.placeholder((te.size_var("M"), 576), name="X")
Y = nn.rms_norm(X, te.placeholder((576,), name="gamma"))
```

The built-in operators are made of these, and a template may compose them with `tensorc.numpy` and
`te.compute`. Sizes may be symbolic. Half-precision values are computed in float32.
"""

from .activations import ACTIVATIONS
from .attention import attention
from .dense import dense
from .dense import dense_epilogue as dense_epilogue
from .embeddings import rotary, take
from .normalization import layer_norm, rms_norm, softmax
from .quantized import MIN_INT8_RANGE as MIN_INT8_RANGE
from .quantized import dense_quantized, dequantize, quantize
from .quantized import padded_element as padded_element
from .quantized import quantize_activations as quantize_activations
from .quantized import zero_point as zero_point

__all__ = [
    "ACTIVATIONS",
    "attention",
    "dense",
    "dense_quantized",
    "dequantize",
    "layer_norm",
    "quantize",
    "rms_norm",
    "rotary",
    "softmax",
    "take",
]
