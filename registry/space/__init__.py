"""A template defines knobs, which span a search space, and a config is one point of it."""

from .config import Config, ConfigSpace, Preset, VirtualAxis, get_config, running_config
from .entities import JSON, AnnotateEntity, Entity, OptionEntity, ReorderEntity, SplitEntity
from .errors import ConfigMismatch, InvalidConfig, SpaceError
from .knobs import Knob
from .split import SplitKnob

__all__ = [
    "JSON",
    "AnnotateEntity",
    "Config",
    "ConfigMismatch",
    "ConfigSpace",
    "Entity",
    "InvalidConfig",
    "Knob",
    "OptionEntity",
    "Preset",
    "ReorderEntity",
    "SpaceError",
    "SplitEntity",
    "SplitKnob",
    "VirtualAxis",
    "get_config",
    "running_config",
]
