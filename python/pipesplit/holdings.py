"""Which ranks have each of a model's tensors up to date."""

import weakref
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

import torch

from ._library import Error
from .torch_engine.tracing import Objective
from .torch_engine.world import World


def give_room(x: torch.Tensor) -> None:
    """To a parameter that was on the meta device, and that this process has not needed so far."""
    if not x.untyped_storage().size():
        x.untyped_storage().resize_(x.numel() * x.element_size())


@dataclass
class _Ledger:
    pp: int
    owners: dict[str, int] = field(default_factory=dict)
    unread: dict[str, Callable[[torch.Tensor], None]] = field(default_factory=dict)
    fresh: dict[str, list[int]] = field(default_factory=dict)


# It goes with the model, which the next Trainer finds as the last one left it.
_ledgers: weakref.WeakKeyDictionary[torch.nn.Module, _Ledger] = weakref.WeakKeyDictionary()


class Holdings:
    """Each parameter has one owner, which updates it. Another rank that uses it is sent each new value.

    Every process of a replica makes the same calls.
    """

    def __init__(self, objective: Objective, world: World) -> None:
        self._objective, self._world = objective, world
        ledger = _Ledger(world.pp)
        ledger = _ledgers.setdefault(objective.model, ledger) if world.size > 1 else ledger
        if ledger.pp != world.pp:
            raise Error(
                f"another Trainer has spread this model over {ledger.pp} stages; save it there, and "
                "load that into a new model",
                "usage",
            )
        self.owners = ledger.owners
        #: For each tensor that this process has left in a file so far, what fills it.
        self.unread = ledger.unread
        self._fresh = ledger.fresh  # the ranks that have it up to date, where not all do
        spread = {name for names in world.gather([*self.unread, *self._fresh]) for name in names}
        for name, tensor in objective.tensors().items():
            if not tensor.is_meta and name not in spread:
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
        latest = dict(self._world.gather(self._fresh)[0])
        for name, tensor in self._objective.tensors().items():
            self._make_present(name, tensor, name in latest and self._world.size > 1)
            if name in latest:
                self._world.broadcast(tensor, latest[name][0])
        self._fresh.clear()

    def start_from(self, unread: Mapping[str, Callable[[torch.Tensor], None]]) -> None:
        """After every process has loaded the model, but for these tensors."""
        self._fresh.clear()
        self.unread.clear()
        self.unread.update(unread)

    def keep_buffers(self) -> Callable[[], None]:
        """Returns what puts them back as they are now."""
        kept = [
            (name, x, x.clone(), self._fresh.get(name, []).copy())
            for name, x in self._objective.named_buffers()
        ]

        def put_back() -> None:
            for name, x, was, fresh in kept:
                x.copy_(was)
                self._fresh.pop(name, None)
                self._fresh |= {name: fresh} if fresh else {}

        return put_back
