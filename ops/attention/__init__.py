"""`attention` has the algorithms in this table."""

from . import cpu_decode, cpu_flash
from .compute import ATTENTION
from .decode import suits_decode

attention = ATTENTION.add_algorithm("flash", "cpu", cpu_flash.schedule_flash)
ATTENTION.add_algorithm("decode", "cpu", cpu_decode.schedule_decode, suits=suits_decode)
