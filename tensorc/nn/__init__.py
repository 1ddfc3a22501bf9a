"""The layers of neural networks over `te` tensors are plain computes, with no schedule.

```python
X = te.placeholder((te.size_var("M"), 576), name="X")
Y = nn.rms_norm(X, te.placeholder((576,), name="gamma"))
```

The built-in operators are made of these, and a template may compose them with `tensorc.numpy` and
`te.compute`. Sizes may be symbolic. Half-precision values are computed in float32.
"""

from .activations import ACTIVATIONS

__all__ = [
    "ACTIVATIONS",
]
