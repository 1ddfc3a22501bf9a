"""A `torch.export` program becomes a whole graph, with PyTorch as its reference."""

from .importer import import_program
from .program import Program
from .reference import ProgramReference

__all__ = ["Program", "ProgramReference", "import_program"]
