"""Finds a model that sets torch's generator to repeat its draws. In a trace each draw is new."""

import contextlib
from collections.abc import Iterator

import torch

from .._library import Error


class GeneratorWatch:
    """Tracing draws nothing, so each look gives the generators a new seed, for the next to find."""

    def __init__(self) -> None:
        self._generators = [torch.default_generator, *torch.cuda.default_generators]
        self._seed, self._was_set = 0x5EED << 40, False

    def _renew(self) -> None:
        self._seed += 1
        for generator in self._generators:
            generator.manual_seed(self._seed)

    def look(self) -> None:
        self._was_set |= any(generator.initial_seed() != self._seed for generator in self._generators)
        self._renew()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        kept = [generator.get_state() for generator in self._generators]
        self._renew()
        try:
            yield
        finally:
            for generator, state in zip(self._generators, kept, strict=True):
                generator.set_state(state)

    def refuse_if_set(self) -> None:
        if self._was_set:
            raise Error(
                "the model sets torch's random generator, as a checkpoint of its own does, but in a trace "
                "each draw is new; take that out, or use torch.utils.checkpoint"
            )
