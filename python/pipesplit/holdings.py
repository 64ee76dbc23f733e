"""Which ranks have each of a model's tensors up to date."""

from collections.abc import Callable, Iterable, Mapping

import torch

from .torch_engine.tracing import Objective
from .torch_engine.world import World


def give_room(x: torch.Tensor) -> None:
    """To a parameter that was on the meta device, and that this process has not needed so far."""
    if not x.untyped_storage().size():
        x.untyped_storage().resize_(x.numel() * x.element_size())


class Holdings:
    """Each parameter has one owner, which updates it. Another rank that uses it is sent each new value.

    Every process of a replica makes the same calls.
    """

    def __init__(self, objective: Objective, world: World) -> None:
        self._objective, self._world = objective, world
        self.owners: dict[str, int] = {}
        #: For each tensor that this process has left in a file so far, what fills it.
        self.unread: dict[str, Callable[[torch.Tensor], None]] = {}
        self._fresh: dict[str, list[int]] = {}  # the ranks that have it up to date, where not all do
        for tensor in objective.tensors().values():
            if not tensor.is_meta:
                world.broadcast(tensor, 0)

    def _make_present(self, name: str, tensor: torch.Tensor, is_overwritten: bool) -> None:
        if name in self.unread:
            give_room(tensor)
            if not is_overwritten:
                self.unread[name](tensor)
            del self.unread[name]

    def bring(self, name: str, tensor: torch.Tensor, ranks: Iterable[int]) -> None:
        fresh = self._fresh.get(name)
        for rank in ranks:
            if rank in self._world.ranks:
                self._make_present(name, tensor, fresh is not None)
            if fresh and rank not in fresh:
                self._world.move(tensor, fresh[0], rank)
                fresh.append(rank)

    def change(self, name: str, rank: int) -> None:
        self._fresh[name] = [rank]

    def prepare_update(self, name: str, tensor: torch.Tensor, rank: int) -> int:
        """Returns the owner, which is `rank` at the first update."""
        owner = self.owners.setdefault(name, rank)
        self.bring(name, tensor, [owner])
        self.change(name, owner)
        return owner

    def synchronize(self) -> None:
        """Brings the model up to date in every process."""
        latest = self._world.gather(self._fresh)[0]
        for name, tensor in self._objective.tensors().items():
            self._make_present(name, tensor, name in latest and self._world.size > 1)
            if name in latest:
                self._world.broadcast(tensor, latest[name][0])
        self._fresh = {}

    def start_from(self, unread: Mapping[str, Callable[[torch.Tensor], None]]) -> None:
        """After every process has loaded the model, but for these tensors."""
        self._fresh, self.unread = {}, dict(unread)
