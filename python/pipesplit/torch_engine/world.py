"""The processes of a training, and messages between its ranks."""

import collections
import contextlib
import datetime
import os
import queue
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import torch
import torch.distributed as dist

from .._library import Error
from .program import is_static


class Stopped(Exception):
    """Another rank of this process has failed."""


class World:
    """One process has all ranks, as threads. Under torchrun each process has one."""

    def __init__(self, pp: int, dp: int, device: torch.device, timeout: float) -> None:
        if int(os.environ.get("WORLD_SIZE", "1")) > 1 and not dist.is_initialized():
            dist.init_process_group(
                "nccl" if device.type == "cuda" else "gloo", timeout=datetime.timedelta(seconds=timeout)
            )
        self.size: int = dist.get_world_size() if dist.is_initialized() else 1
        self.process: int = dist.get_rank() if dist.is_initialized() else 0
        if self.size not in (1, pp * dp):
            raise Error(
                f"pp={pp} and dp={dp} need {pp * dp} processes, or one, but there are {self.size}", "usage"
            )
        self.pp, self.device, self.timeout = pp, device, timeout
        self.replicas = dp if self.size > 1 else 1
        self.replica, self.first = divmod(self.process, pp)[0], self.process - self.process % pp
        self.ranks = [self.process % pp] if self.size > 1 else list(range(pp))
        lines = (
            [dist.new_group(list(range(r, self.size, pp))) for r in range(pp)] if self.replicas > 1 else []
        )
        self._across = lines[self.ranks[0]] if lines else None

    @contextlib.contextmanager
    def _naming(self, job: str) -> Iterator[None]:
        try:
            yield
        except RuntimeError as cause:
            raise Error(
                f"rank {self.process} failed in {job}; has one died or stopped? {cause}", "run"
            ) from cause

    def move(self, tensor: torch.Tensor, source: int, destination: int) -> None:
        """Between two ranks of this replica, which both call it."""
        if self.size > 1 and source != destination and self.ranks[0] in (source, destination):
            dense = tensor.detach().contiguous()
            if self.ranks[0] == source:
                dist.send(dense, self.first + destination)
            else:
                dist.recv(dense, self.first + source)
                tensor.detach().copy_(dense)

    def sum_replicas(self, tensor: torch.Tensor) -> None:
        if self._across:
            dist.all_reduce(tensor, group=self._across)

    def sum_all(self, tensor: torch.Tensor) -> torch.Tensor:
        if self.size > 1:
            with self._naming("adding up the step's results"):
                dist.all_reduce(tensor)
        return tensor

    def broadcast(self, tensor: torch.Tensor, rank: int) -> None:
        """From that rank of the first replica."""
        if self.size > 1:
            dense = tensor.detach().contiguous()
            dist.broadcast(dense, rank)
            tensor.detach().copy_(dense)

    def gather(self, own: Any) -> list[Any]:
        """Each process's object."""
        gathered = [own] * self.size
        if self.size > 1:
            with self._naming("waiting for the other ranks, between jobs"):
                dist.all_gather_object(gathered, own)
        return gathered

    def wires(self) -> "ThreadWires | ProcessWires":
        return ProcessWires(self) if self.size > 1 else ThreadWires(self.pp)


class ThreadWires:
    def __init__(self, ranks: int) -> None:
        self._queues: dict[tuple[int, int], queue.SimpleQueue[Any]] = {
            (a, b): queue.SimpleQueue() for a in range(ranks) for b in range(ranks)
        }
        self._awaited: dict[tuple[int, int], collections.deque[list[Any]]] = {
            pair: collections.deque() for pair in self._queues
        }

    def send(self, value: Any, _example: Any, rank: int, peer: int) -> None:
        self._queues[rank, peer].put(value)

    def receive(self, _example: Any, rank: int, peer: int) -> Callable[[], Any]:
        box: list[Any] = []
        awaited = self._awaited[peer, rank]
        awaited.append(box)

        def arrived() -> Any:
            while not box:
                value = self._queues[peer, rank].get()
                if isinstance(value, Stopped):
                    raise value
                awaited.popleft().append(value)
            return box[0]

        return arrived

    def begin(self, _kind: Hashable) -> None:
        pass

    def finish(self) -> None:
        pass

    def stop(self) -> None:
        for wire in self._queues.values():
            wire.put(Stopped())


def _span(example: torch.Tensor) -> int:
    steps = zip(example.shape, example.stride(), strict=True)
    return 1 + sum((size - 1) * stride for size, stride in steps) if example.numel() else 0


class ProcessWires:
    """A tensor arrives with the strides that it was traced with, since later ops count on them."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._sent: dict[Hashable, collections.deque[list[Any]]] = collections.defaultdict(collections.deque)
        self._latest: list[Any] = []

    def send(self, value: Any, example: Any, _rank: int, peer: int) -> None:
        if not is_static(example):
            dist.send_object_list([value], self._world.first + peer)
            return
        if value.stride() != example.stride():
            value = torch.empty_strided(
                example.shape, example.stride(), dtype=value.dtype, device=value.device
            ).copy_(value)
        if _span(example):
            self._latest.append(dist.isend(value.as_strided([_span(example)], [1]), self._world.first + peer))

    def receive(self, example: Any, _rank: int, peer: int) -> Callable[[], Any]:
        """Only posts it, so that the rank computes until it needs the value."""
        if not is_static(example):
            box = [None]
            dist.recv_object_list(box, self._world.first + peer)
            return lambda: box[0]
        flat = torch.empty(_span(example), dtype=example.dtype, device=self._world.device)
        work = dist.irecv(flat, self._world.first + peer) if len(flat) else None

        def arrived() -> Any:
            if work:
                work.wait()
            return flat.as_strided(example.shape, example.stride()).to(example.device)

        return arrived

    def begin(self, kind: Hashable) -> None:
        """As the plan was proved: a job's sends are awaited before the second next job of its kind."""
        jobs = self._sent[kind]
        for work in jobs.popleft() if len(jobs) == 2 else ():
            work.wait()
        self._latest = []
        jobs.append(self._latest)

    def finish(self) -> None:
        for work in (work for jobs in self._sent.values() for job in jobs for work in job):
            work.wait()

    def stop(self) -> None:
        pass
