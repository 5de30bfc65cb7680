"""Seed, save and restore the random generators that `reset(seed=...)` does not control.

Instances share the global generators of NumPy, Python and torch, and any generator in a module or
class variable. Each is identified by its variable's name, which is the same in every process.
"""

import copy
import random
import sys
import zlib
from collections.abc import Collection, Iterator
from typing import Any, Self

import gymnasium
import numpy as np

from maxent_robustness.systems.gymnasium_adapter import Env, iter_layers

_GENERATOR_TYPES: set[type] = {np.random.Generator, np.random.RandomState, random.Random}


class SharedGenerators:
    """A set of shared generators. As a context manager, it restores their states on exit."""

    def __init__(self, names: Collection[str] | None = None) -> None:
        """Select the generators with these `names`, or all that exist now if `names` is None."""
        self.named_generators = [] if names is not None and not names else _find_generators(names)

    def __enter__(self) -> Self:
        self._saved_states = self.get_states()
        return self

    def __exit__(self, *exception: object) -> None:
        self.restore_states(self._saved_states)

    def get_states(self) -> list[Any]:
        return [_get_state(generator) for _, generator in self.named_generators]

    def restore_states(self, states: list[Any]) -> None:
        for (_, generator), state in zip(self.named_generators, states, strict=True):
            if isinstance(generator, np.random.Generator):
                generator.bit_generator.state = state
            elif isinstance(generator, random.Random):
                generator.setstate(state)
            else:
                generator.set_state(state)

    def find_changed_names(self, states: list[Any]) -> frozenset[str]:
        """Return the names of the generators whose current state differs from that in `states`."""
        return frozenset(
            name
            for (name, generator), state in zip(self.named_generators, states, strict=True)
            if not _is_same_state(state, _get_state(generator))
        )

    def seed(self, seed: int) -> None:
        """Seed each generator from `seed` and its name."""
        for name, generator in self.named_generators:
            _seed_generator(name, generator, seed)


def seed_instance_generators(env: Env, seed: int) -> None:
    """Seed the generators and spaces that `env` holds, for a `reset` that ignores its seed."""
    for depth, layer in enumerate(iter_layers(env)):
        for name, value in vars(layer).items():
            if type(value) in _GENERATOR_TYPES:
                _seed_generator(f"{depth} {name}", value, seed)
    gymnasium.Env.reset(env.unwrapped, seed=seed)
    for name in ("observation_space", "action_space"):
        # The space may be a class attribute, which all instances share.
        if (space := copy.deepcopy(getattr(env.unwrapped, name, None))) is not None:
            space.seed(_derive_seed(name, seed))
            vars(env.unwrapped)[name] = space


def _derive_seed(name: str, seed: int) -> int:
    """Return a seed for the generator `name`. NumPy's gets `seed` itself, as in a user's loop."""
    return seed if name == "numpy" else zlib.crc32(f"{name} {seed}".encode())


def _seed_generator(name: str, generator: Any, seed: int) -> None:
    derived_seed = _derive_seed(name, seed)
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(derived_seed).state
    elif isinstance(generator, np.random.RandomState | random.Random):
        generator.seed(derived_seed)
    else:
        generator.manual_seed(derived_seed)


def _find_generators(names: Collection[str] | None) -> list[tuple[str, Any]]:
    """Return (name, generator) pairs. A generator with several names gets the first one found."""
    types = set(_GENERATOR_TYPES)
    candidates = [("numpy", np.random.mtrand._rand), ("random", random._inst)]
    if torch := sys.modules.get("torch"):
        types.add(torch.Generator)
        candidates.append(("torch", torch.default_generator))
    for owner in [*list(sys.modules.values()), *_iter_subclasses(gymnasium.Env)]:
        variables = list(getattr(owner, "__dict__", {}).items())
        candidates += [(name, value) for name, value in variables if type(value) in types]
    unique = {id(generator): (name, generator) for name, generator in reversed(candidates)}
    return [(name, rng) for name, rng in unique.values() if names is None or name in names]


def _iter_subclasses(base: Any) -> Iterator[Any]:
    for subclass in base.__subclasses__():
        yield subclass
        yield from _iter_subclasses(subclass)


def _get_state(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if isinstance(generator, random.Random):
        return generator.getstate()
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return generator.get_state()


def _is_same_state(before: Any, after: Any) -> bool:
    if isinstance(before, dict):
        return all(_is_same_state(value, after[key]) for key, value in before.items())
    return before == after if isinstance(before, tuple) else np.array_equal(before, after)
