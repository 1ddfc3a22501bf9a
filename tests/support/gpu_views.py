"""An Interface stands for another library's view of CUDA memory."""

import numpy as np


class Interface:
    """The part of one of our arrays that `pick` takes of a NumPy array."""

    def __init__(self, array, pick=lambda a: a, read_only=False, **extra):
        self.array = array
        whole = np.empty(array.shape, array.dtype)
        part = pick(whole)
        start = array.__cuda_array_interface__["data"][0] + part.ctypes.data - whole.ctypes.data
        self.__cuda_array_interface__ = {
            "version": 3,
            "data": (start, read_only),
            "typestr": part.dtype.str,
            "shape": part.shape,
            "strides": part.strides,
            **extra,
        }
