"""These are the functions that a node may call. Each is a few lines on `tensorc.numpy` or `nn`."""

from . import arrays, layers, quantized, scans, scripts
from .table import FUNCTIONS, Kind, apply

__all__ = ["FUNCTIONS", "Kind", "apply", "arrays", "layers", "quantized", "scans", "scripts"]
