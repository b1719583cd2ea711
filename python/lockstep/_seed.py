"""Seeds the generators that a program draws from."""

import hashlib
import importlib
import importlib.util
import random
from collections.abc import Iterable, Mapping
from typing import Any

import torch

from lockstep import _objects

# Not one that people choose, so that it shows whether the program has seeded since.
DEFAULT_SEED = 0x6C6F636B

_numpy_random: Any = importlib.import_module("numpy.random") if importlib.util.find_spec("numpy") else None
_GLOBAL_GENERATORS = [vars(random)["_inst"], *([_numpy_random.mtrand._rand] if _numpy_random else [])]


def seed_unless_seeded() -> None:
    """Makes the first weights the same at each start. torch's own seed has 64 random bits, and people's are shorter."""
    seed = torch.initial_seed()
    if seed >= 2**32 and torch.get_rng_state().equal(torch.Generator().manual_seed(seed).get_state()):
        torch.manual_seed(DEFAULT_SEED)


def unseed() -> None:
    """For a program that has no Run, and may count on each rank drawing numbers of its own."""
    if torch.initial_seed() == DEFAULT_SEED:
        torch.manual_seed(random.SystemRandom().getrandbits(63))


def seed_of(*place: object) -> int:
    """A seed for what happens at a place in a run, such as the reading of one batch."""
    return int.from_bytes(hashlib.blake2b(repr(place).encode(), digest_size=8).digest(), "little") >> 1


def seed_all(*place: object) -> None:
    """Seeds the global generators, those of the GPUs included."""
    torch.default_generator.manual_seed(seed := seed_of(*place))
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed(seed)
    Generators({}).follow_torch_seed()


def state_of(thing: Any) -> object:
    """Something that changes with each draw, or None if `thing` is no generator."""
    kind = type(thing)
    if issubclass(kind, torch.Generator):
        return thing.get_state().tolist()
    if issubclass(kind, random.Random) and not issubclass(kind, random.SystemRandom):
        return thing.getstate()
    if _numpy_random is not None and issubclass(kind, _numpy_random.Generator | _numpy_random.RandomState):
        return repr([value.tolist() if hasattr(value, "tolist") else value for value in _flat(_bits_of(thing).state)])
    return None


def _flat(state: Mapping[str, Any]) -> list[Any]:
    return [leaf for value in state.values() for leaf in (_flat(value) if isinstance(value, Mapping) else [value])]


def _bits_of(generator: Any) -> Any:
    return generator.bit_generator if hasattr(generator, "bit_generator") else generator._bit_generator


class Generators:
    """The global generators, and those that some objects own."""

    def __init__(self, owners: Mapping[str, object], spared: Iterable[object] = ()) -> None:
        seen = {id(one) for one in (*spared, *_GLOBAL_GENERATORS, torch.default_generator)}
        states: list[object] = []
        self._owners = owners
        self._owned: list[tuple[Any, int]] = []
        self._numbers: dict[str, int] = {}
        for path, thing in _objects.reachable(owners):
            if id(thing) not in seen and (state := state_of(thing)) is not None:
                seen.add(id(thing))
                states.append(state)
                # Those that are in step, as for an image and its mask, stay so.
                self._numbers[path] = states.index(state) + 1
                self._owned.append((thing, self._numbers[path]))

    def __getstate__(self) -> tuple[Mapping[str, object], dict[str, int]]:
        return self._owners, self._numbers

    def __setstate__(self, state: tuple[Mapping[str, object], dict[str, int]]) -> None:
        """A loader's worker that was not forked has global variables of its own, which a pickle would only copy."""
        self._owners, self._numbers = state
        found = _objects.reachable(self._owners) if self._numbers else ()
        self._owned = [(one, self._numbers[path]) for path, one in found if path in self._numbers and state_of(one)]

    def follow_torch_seed(self) -> None:
        """Seeds them all from the seed that torch has just been given."""
        seed = torch.default_generator.initial_seed()
        random.seed(seed)
        if _numpy_random is not None:
            _numpy_random.seed(seed >> 32)  # With the low half it would draw the same bits as torch.
        self.follow_own_seeds()

    def follow_own_seeds(self) -> None:
        """The same for the owned ones alone."""
        for generator, number in self._owned:
            own = (torch.default_generator.initial_seed() + number * 0x9E3779B97F4A7C15) % 2**64
            if isinstance(generator, torch.Generator):
                generator.manual_seed(own)
            elif isinstance(generator, random.Random):
                generator.seed(own)
            elif isinstance(generator, _numpy_random.Generator):
                generator.bit_generator.state = type(generator.bit_generator)(own).state
            else:
                generator.set_state(type(_bits_of(generator))(own).state)
