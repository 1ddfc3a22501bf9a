"""A dtype with its parts."""

from typing import Any

from tensorc import dtypes


class DataType(str):
    lanes = 1

    def __new__(cls, dtype: Any) -> "DataType":
        return super().__new__(cls, dtypes.canonical(dtype))

    @property
    def bits(self) -> int:
        return dtypes.bits(self)

    def itemsize(self) -> int:
        return dtypes.itemsize(self)
