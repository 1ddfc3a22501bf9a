"""A ConfigSpace is every combination of some knobs, and a Config is one of them."""

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from numbers import Real
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, TypeAlias

from .entities import JSON, Entity, SplitEntity, to_json
from .errors import ConfigMismatch, InvalidConfig, SpaceError
from .knobs import Knob, OptionKnob, annotate_knob, as_list, is_int, reorder_knob
from .split import SplitKnob, extent_of

if TYPE_CHECKING:
    from tensorc.te import Stage, Tensor

_NO_SIZES: Mapping[str, int] = MappingProxyType({})
# Takes a mapping from knob name to entity, and says whether that config is worth a trial.
Filter: TypeAlias = Callable[[Mapping[str, Any]], object]
# Values for some knobs. The others keep their first.
Preset: TypeAlias = Mapping[str, JSON]


@dataclass(frozen=True, eq=False)
class VirtualAxis:
    """A VirtualAxis stands for a loop before there is a schedule. Each one equals only itself."""

    extent: object = None  # an int, a symbolic expression, or None if a knob decides it


@contextmanager
def _naming_knob(name: str) -> Iterator[None]:
    """Says which knob a SpaceError is about."""
    try:
        yield
    except SpaceError as error:
        raise SpaceError(f"knob {name!r}: {error}") from None


class Definitions(ABC):
    """Definitions is the base of `Config` and `ConfigSpace`, with the methods that they share."""

    sizes: Mapping[str, int]
    """The sizes of the shape being tuned, by name. It is empty if the shape isn't known."""

    @abstractmethod
    def _add(self, name: str, knob: Knob) -> None:
        """Takes a newly defined knob."""

    @abstractmethod
    def multi_filter(self, filter: Filter) -> None:
        """Keeps only the configs that pass a constraint on several knobs.

        Args:
            filter: A function of a mapping from knob names to entities, which says whether that
                config is worth a trial. A config must pass every filter that was given.
        """

    @staticmethod
    def axis(var: object) -> VirtualAxis:
        """Returns a virtual axis, to define knobs over before there is a schedule.

        Args:
            var: Its extent, or another axis of that extent.
        """
        extent_of(var, {})  # refuse anything else here, and not where it is used
        return VirtualAxis(getattr(var, "extent", var))

    reduce_axis = axis

    def define_knob(self, name: str, candidate: Iterable[object]) -> None:
        """Defines a choice among listed values. Read it as `cfg[name].val`.

        Args:
            name: The knob's name.
            candidate: The values, which JSON must be able to hold. The first is the default.
        """
        with _naming_knob(name):
            self._add(name, OptionKnob(candidate))

    def define_split(
        self,
        name: str,
        axis: object,
        policy: str = "factors",
        *,
        num_outputs: int | None = None,
        max_factor: int | None = None,
        no_tail: bool | None = None,
        filter: Callable[[SplitEntity], object] | None = None,
        candidate: Iterable[Sequence[int]] | None = None,
    ) -> list[VirtualAxis]:
        """Defines a split of an axis into nested loops. Apply it with `cfg[name].apply`.

        A symbolic axis has the extent of the shape being tuned, and for it "factors" means
        "verbose" unless `no_tail` is set.

        Args:
            name: The knob's name.
            axis: A loop axis, a virtual axis or an extent.
            policy: Where the inner sizes come from: "factors" (divisors of the extent), "power2"
                (powers of two), "verbose" (either) or "candidate".
            num_outputs: The number of loops. The default is 2, or the length of the candidates.
            max_factor: The largest size of an inner loop.
            no_tail: Whether to keep only the splits that divide the extent.
            filter: A function that says whether to keep a split.
            candidate: For the "candidate" policy, the splits as lists of sizes, outermost first.

        Returns:
            A virtual axis for each loop, outermost first.
        """
        with _naming_knob(name):
            extent = extent_of(axis, self.sizes)
            knob = SplitKnob(extent, policy, num_outputs, max_factor, no_tail, filter, candidate)
            self._add(name, knob)
        return [VirtualAxis() for _ in range(knob.num_outputs)]

    def define_reorder(
        self,
        name: str,
        axes: Iterable[object],
        policy: str,
        *,
        interval: Sequence[int] | None = None,
        candidate: Iterable[Sequence[object]] | None = None,
        spatial: Iterable[Sequence[object]] | None = None,
        reduce: Iterable[Sequence[object]] | None = None,
    ) -> list[VirtualAxis]:
        """Defines a loop order. Apply it with `cfg[name].apply`.

        Args:
            name: The knob's name.
            axes: The axes to order.
            policy: Which orders to try: "identity", "all", "interval_all", "candidate" or
                "interleave".
            interval: For "interval_all", the `(begin, end)` of the axes that take every order.
            candidate: For "candidate", the orders, as lists of axes.
            spatial: For "interleave", the loops of each split spatial axis, outermost first.
            reduce: For "interleave", the same for each reduction axis.

        Returns:
            A virtual axis for each position in the order.
        """
        with _naming_knob(name):
            listed = as_list(axes, "axes")
            self._add(name, reorder_knob(listed, policy, interval, candidate, spatial, reduce))
        return [VirtualAxis() for _ in listed]

    def define_annotate(
        self, name: str, axes: Iterable[object], policy: str, *, num_anchor: int | None = None
    ) -> list[VirtualAxis]:
        """Defines how to unroll, vectorize or bind some axes. Apply it with `cfg[name].apply`.

        Args:
            name: The knob's name.
            axes: The axes to annotate.
            policy: "try_unroll", "try_vec" and "try_unroll_vec" choose for each axis, and vectorize
                at most one. "locate_cache" picks axes to compute caches at. "bind_gpu" binds them
                to blocks and then threads, and "bind_gpu_virtual" puts virtual threads between.
            num_anchor: For "locate_cache", the number of axes to pick.

        Returns:
            A virtual axis for each of `axes`.
        """
        with _naming_knob(name):
            listed = as_list(axes, "axes")
            self._add(name, annotate_knob(len(listed), policy, num_anchor))
        return [VirtualAxis() for _ in listed]


class ConfigSpace(Definitions):
    """A ConfigSpace numbers every combination of its knobs, the first knob varying fastest.

    Configs that `multi_filter` rejects keep their index and count towards `size`.

    Args:
        sizes: The value of each symbolic size that an axis may depend on.
    """

    def __init__(self, *, sizes: Mapping[str, int] = _NO_SIZES) -> None:
        self.sizes = dict(sizes)
        self.knobs: dict[str, Knob] = {}
        self.filters: list[Filter] = []

    def _add(self, name: str, knob: Knob) -> None:
        # List the candidates now: a filter may close over a variable that changes later.
        len(knob)
        self._register(name, knob)

    def _register(self, name: str, knob: Knob) -> None:
        if not isinstance(name, str):
            raise SpaceError("a knob's name must be a string")
        if name in self.knobs:
            raise SpaceError("it is defined twice")
        self.knobs[name] = knob

    def multi_filter(self, filter: Filter) -> None:
        if not callable(filter):
            raise SpaceError(f"multi_filter takes a function, not {filter!r}")
        self.filters.append(filter)

    @property
    def size(self) -> int:
        """The size is the number of configs, which may be more than `len` can return."""
        return math.prod(map(len, self.knobs.values()))

    def __len__(self) -> int:
        if self.size > sys.maxsize:
            raise OverflowError(f"{self.size} configs are too many for len(); use .size")
        return self.size

    def __bool__(self) -> bool:
        return True  # without this, `if space` calls len(), which may overflow

    def positions(self, index: int) -> list[int]:
        """Returns the digits of an index: which candidate each knob takes."""
        if not is_int(index):
            raise SpaceError(f"a config's index is an int, not {index!r}")
        rest, positions = int(index), []
        for knob in self.knobs.values():
            rest, position = divmod(rest, len(knob))
            positions.append(position)
        if rest:
            raise SpaceError(f"index {index} is outside this space of {self.size} configs")
        return positions

    def index_at(self, positions: Sequence[int]) -> int:
        """Returns the index with these digits. It is the inverse of `positions`."""
        index = 0
        for knob, position in zip(reversed(self.knobs.values()), reversed(positions), strict=True):
            index = index * len(knob) + position
        return index

    def index_of(self, values: Mapping[str, JSON]) -> int:
        """Returns the index of a config.

        Args:
            values: Each knob's value, as `Config.to_dict` gives them.

        Raises:
            ConfigMismatch: If a value is missing, or isn't among its knob's candidates.
        """
        positions = []
        for name, knob in self.knobs.items():
            value = _stored_value(values, name, knob)
            position = knob.position(value)
            if position is None:
                raise _not_a_candidate(name, value)
            positions.append(position)
        return self.index_at(positions)

    def get(self, index: int) -> "Config":
        """Returns one config of the space.

        Args:
            index: The config's index, from 0 to `size - 1`.
        """
        return Config._of(self, self._entities(index))

    def is_allowed(self, index: int) -> bool:
        """Returns whether a config passes every `multi_filter`.

        Args:
            index: The config's index.
        """
        return not self.filters or self._accepts(self._entities(index))

    def _accepts(self, entities: "_Entities") -> bool:
        return all(accept(entities) for accept in self.filters)

    def _entities(self, index: int) -> "_Entities":
        chosen = zip(self.knobs.items(), self.positions(index), strict=True)
        return _Entities({name: knob.entity(position) for (name, knob), position in chosen})

    def __repr__(self) -> str:
        counts = " × ".join(f"{name}[{len(knob)}]" for name, knob in self.knobs.items())
        return f"ConfigSpace({self.size} = {counts or 'no knobs'})"


class Config(Definitions):
    """A Config holds a value for each knob. A template defines a knob, then reads `cfg[name]`.

    Attributes:
        is_fallback: Whether this is the untuned default, in which a template may set values.
        flop: The operations that `add_flop` has counted.
        presets: A template may set this to a function of the sizes that lists its likely winners,
            each a dict with some knobs' values. The first is the untuned default at those sizes,
            and the tuner starts with them all.
    """

    def __init__(
        self,
        values: Mapping[str, JSON] | None = None,
        *,
        is_fallback: bool = False,
        sizes: Mapping[str, int] = _NO_SIZES,
        collecting: bool = False,
        is_borrowed: bool = False,
        hints: Mapping[str, int] | None = None,
    ) -> None:
        # Without `values`, each knob takes its first candidate. With `collecting`, `raise_error`
        # only adds to `errors`, so that a template whose first config is invalid still defines the
        # rest of its space. `is_borrowed` says that the values were tuned at other `sizes`.
        self.is_fallback = is_fallback
        self.sizes = dict(sizes)
        # The sizes that a generated schedule is to be fast near. It is right at any others too, so
        # these needn't be the call's, and the template's own code doesn't see them.
        self.hints = dict(sizes if hints is None else hints)
        self.decisions: dict[Stage, str] | None = None  # the rules' reasons, if they scheduled it
        self.presets: Callable[[Mapping[str, int]], Sequence[Preset]] = lambda sizes: [{}]
        # The next two are for built-in templates. A tuned-only config runs only where the tuner has
        # checked it: at that shape, on that device.
        self.is_tuned_only = False
        # The arguments of a plain compute that does the same as a script. Its tolerance holds.
        self.checked_as: Sequence[Tensor] | None = None
        self.space = ConfigSpace(sizes=sizes)
        self.flop = 0.0
        self.errors: list[str] = []
        self._values = values
        self._collecting, self._is_borrowed = collecting, is_borrowed
        self._entities = _Entities()
        self._space_is_shared = False

    @classmethod
    def _of(cls, space: ConfigSpace, entities: "_Entities") -> "Config":
        config = cls({name: e.to_json() for name, e in entities.items()}, sizes=space.sizes)
        config.space, config._entities, config._space_is_shared = space, entities, True
        return config

    def _own_space(self) -> ConfigSpace:
        """Returns the space to add knobs to. A config from `ConfigSpace.get` starts a new one."""
        if self._space_is_shared:
            self.space, self._entities = ConfigSpace(sizes=self.sizes), _Entities()
            self._space_is_shared = False
        return self.space

    def _add(self, name: str, knob: Knob) -> None:
        self._own_space()._register(name, knob)
        if name in self._entities:  # a fallback that was set ahead of its definition
            self._entities[name] = self._entities.pop(name)  # keeps definition order
        elif self._values is None:
            self._entities[name] = knob.entity(0)
        else:
            value = _stored_value(self._values, name, knob)
            entity = knob.match_borrowed(value) if self._is_borrowed else knob.match(value)
            if entity is None:
                raise _not_a_candidate(name, value)
            self._entities[name] = entity

    def multi_filter(self, filter: Filter) -> None:
        self._own_space().multi_filter(filter)

    def is_allowed(self) -> bool:
        return self.space._accepts(self._entities)

    def add_flop(self, flop: object) -> None:
        """Adds to the count of operations, from which tuning reports GFLOP/s.

        Args:
            flop: A number or an expression of sizes, which adds nothing while they are unknown.
        """
        if hasattr(flop, "evaluate"):
            flop = flop.evaluate(self.sizes) or 0
        if not isinstance(flop, Real):
            raise SpaceError(f"add_flop takes a number or an expression of sizes, not {flop!r}")
        self.flop += float(flop)

    def raise_error(self, msg: str) -> None:
        """Refuses this config before any time is spent on building it.

        Args:
            msg: The reason, which is stored with the trial.
        """
        self.errors.append(msg)
        if not self._collecting:
            raise InvalidConfig(msg)

    def fallback_split(self, name: str, constraints: Sequence[int]) -> None:
        """Sets a split of the untuned default to the largest sizes within some limits.

        Args:
            name: The name of a knob from `define_split`.
            constraints: The largest size of each loop, outermost first, or -1 for no limit.
        """
        with _naming_knob(name):
            knob = self.space.knobs.get(name)
            if not isinstance(knob, SplitKnob):
                raise SpaceError("fallback_split needs a knob from define_split")
            entity = knob.largest_within(constraints)
        self[name] = entity

    def __setitem__(self, name: str, entity: Entity) -> None:
        """Sets an untuned value, which need not be a candidate."""
        with _naming_knob(name):
            if not self.is_fallback:
                raise SpaceError("only a fallback config can be set; test cfg.is_fallback first")
            if not isinstance(entity, Entity):
                raise SpaceError(f"expected an entity, such as OptionEntity({entity!r})")
            entity.to_json()  # refuse what can't be stored
        self._entities[name] = entity

    def __getitem__(self, name: str) -> Any:
        """Returns a knob's entity, whose type depends on how the knob was defined."""
        return self._entities[name]

    def __contains__(self, name: object) -> bool:
        return name in self._entities

    def __iter__(self) -> Iterator[str]:
        return iter(self._entities)

    def to_dict(self) -> dict[str, JSON]:
        """Returns each knob's value by name, as records store it."""
        return {name: entity.to_json() for name, entity in self._entities.items()}

    def __str__(self) -> str:
        return " ".join(f"{name}={value}" for name, value in self.to_dict().items()) or "(no knobs)"

    def __repr__(self) -> str:
        return f"Config({self.to_dict()})"


running_config: ContextVar[Config | None] = ContextVar("running_config", default=None)


def get_config() -> Config:
    """Returns the config of the running template, on which it defines and reads its knobs.

    Outside a template, it returns a new config in which each knob has its default value.
    """
    config = running_config.get()
    return Config(is_fallback=True) if config is None else config


class _Entities(dict[str, Entity]):
    def __missing__(self, name: str) -> Entity:
        raise SpaceError(f"there is no knob {name!r}; defined so far: {', '.join(self) or 'none'}")


def _stored_value(values: Mapping[str, JSON], name: str, knob: Knob) -> JSON:
    if name not in values:
        if len(knob) > 1:
            raise ConfigMismatch(f"the config has no value for knob {name!r}")
        return knob.entity(0).to_json()
    try:
        return to_json(values[name])
    except SpaceError:
        raise _not_a_candidate(name, values[name]) from None


def _not_a_candidate(name: str, value: JSON) -> ConfigMismatch:
    return ConfigMismatch(f"{value!r} is not a candidate of knob {name!r}")
