"""These errors say why a model can't be compiled."""

from tensorc import ArgumentError


class ModelError(ArgumentError):
    """A ModelError means that a model is damaged, or uses something that isn't supported."""


class UnknownValueError(ModelError):
    """An UnknownValueError means that a shape or an axis depends on data.

    Attributes:
        inputs: The names of the model's inputs that the data comes from.
    """

    def __init__(self, message: str, inputs: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.inputs = inputs
