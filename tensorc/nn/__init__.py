"""The layers of neural networks over `te` tensors are plain computes, with no schedule.

```python
X = te.placeholder((te.size_var("M"), 576), name="X")
Y = nn.rms_norm(X, te.placeholder((576,), name="gamma"))
```

A template may compose them with `tensorc.numpy` and `te.compute`. Sizes may be symbolic.
Half-precision values are computed in float32. Each means what the operator of its name in `ops`
does. But `ops.attention`, `ops.softmax` and `ops.layer_norm` have algorithms of their own, whose
stages depend on their knobs, so they round differently.
"""

from .activations import ACTIVATIONS
from .attention import attention
from .attention import narrowed_bias as narrowed_bias
from .conv import Conv2d as Conv2d
from .conv import Ints as Ints
from .conv import SpatialDim as SpatialDim
from .conv import conv2d
from .conv import invalid_attr as invalid_attr
from .conv import repeat as repeat
from .conv import spatial_dims as spatial_dims
from .dense import dense
from .dense import dense_epilogue as dense_epilogue
from .embeddings import rotary, take
from .layouts import LAYOUTS as LAYOUTS
from .layouts import channel_block as channel_block
from .layouts import compute_image as compute_image
from .layouts import image_index as image_index
from .layouts import image_shape as image_shape
from .normalization import layer_norm, rms_norm, softmax
from .pooling import Pool2d as Pool2d
from .pooling import avg_pool2d, max_pool2d
from .pooling import invalid_pool_attr as invalid_pool_attr
from .quantized import MIN_INT8_RANGE as MIN_INT8_RANGE
from .quantized import dense_quantized, dequantize, quantize
from .quantized import padded_element as padded_element
from .quantized import quantize_activations as quantize_activations
from .quantized import zero_point as zero_point

__all__ = [
    "ACTIVATIONS",
    "attention",
    "avg_pool2d",
    "conv2d",
    "dense",
    "dense_quantized",
    "dequantize",
    "layer_norm",
    "max_pool2d",
    "quantize",
    "rms_norm",
    "rotary",
    "softmax",
    "take",
]
