"""A step on torch's kernels, with a plan for each size of batch."""

import itertools
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ..engine import Engine
from ..settings import Recent, setting_of
from .batches import MicroBatch, micro_batches_of
from .growth import growth_of, settle_gains
from .pipeline import Pipeline, Sums, counts_of
from .tracing import Trace, trace


@dataclass(eq=False)
class TorchEngine(Engine):
    def __post_init__(self) -> None:
        self._traces: Recent[Trace] = Recent()
        self._pipelines: Recent[Pipeline] = Recent()
        self._growths: Recent[str] = Recent()

    def _growth(self, made: Trace, batch: MicroBatch) -> str:
        """A process that holds only a part of the model cannot run it."""
        is_whole = not self.holdings.unread and not self.world.process
        growth: str = self.world.gather(growth_of(self.objective, made, batch) if is_whole else "as traced")[
            0
        ]
        return growth

    def _trace(self, batch: MicroBatch, trains: bool, setting: Hashable) -> Trace:
        made = trace(self.objective, batch, trains)
        settle_gains(made, self._growths.get((str(batch.layout), setting), lambda: self._growth(made, batch)))
        return made

    def _pipeline_for(self, batches: Sequence[MicroBatch], trains: bool, setting: Hashable) -> Pipeline:
        key = (batches[0].form, trains, setting)
        made = self._traces.get(key, lambda: self._trace(batches[0], trains, setting))
        has_choice = trains and len(batches) == self.micro_batches and len(batches) * self.world.pp > 1
        schedule = self.schedule if has_choice else "1f1b"
        return self._pipelines.get(
            (key, len(batches)),
            lambda: Pipeline(made, self.world.pp, len(batches), schedule, trains and self.recompute),
        )

    def _runs(self, batch: Any, trains: bool, count: int) -> Iterator[tuple[int, Pipeline, list[MicroBatch]]]:
        """Each replica's runs of micro-batches of one size."""
        buffers = {id(x) for x in self.objective.buffers()}
        setting = setting_of(self.objective, lambda x: None if id(x) in buffers else id(x))
        batches = micro_batches_of(batch, count, self.world.device)
        for (replica, _), run in itertools.groupby(
            batches, lambda x: (x.number // self.micro_batches, x.rows)
        ):
            alike = list(run)
            yield replica, self._pipeline_for(alike, trains, setting), alike

    def _refresh(self, pipeline: Pipeline, stored: dict[str, torch.Tensor]) -> None:
        moved = {pipeline.trace.stored[node] for node in pipeline.trace.moved}
        for name, users in pipeline.users_of_tensors().items():
            self.holdings.bring(name, stored[name], users)
            if users and name in moved:
                self.holdings.change(name, users[0])
        for new, name in pipeline.written.items():
            self.holdings.change(name, pipeline.rank_of[new])

    def run(self, batch: Any, trains: bool, dp: int, seed: int, steps: int) -> float:
        """Returns the loss. If it trains, the parameters that this process owns then have their `grad`."""
        world, stored = self.world, self.objective.tensors()
        runs = list(self._runs(batch, trains, self.micro_batches * dp))
        own = [
            (pipeline, batches)
            for replica, pipeline, batches in runs
            if replica % world.replicas == world.replica
        ]
        count, first = sum(len(batches) for _, _, batches in runs), runs[0][1].trace

        def go_through(counts: list[torch.Tensor] | None) -> Sums:
            shapes = (count,), (count, len(first.counts))
            sums = Sums(*(torch.zeros(shape, dtype=torch.float64, device=world.device) for shape in shapes))
            with torch.random.fork_rng([world.device] if world.device.type == "cuda" else []):
                for pipeline, batches in own:
                    self._refresh(pipeline, stored)
                    pipeline.run(world, stored, batches, counts, hash((seed, steps)), sums)
            return sums

        if first.counts_late:  # a first pass finds them
            put_back = self.holdings.keep_buffers()
            counts = list(world.sum_all(go_through(None).counts).sum(0))
            put_back()
        else:
            parts = [counts_of(pipeline.trace, x, stored) for _, pipeline, batches in runs for x in batches]
            counts = [torch.stack(each).sum() for each in zip(*parts, strict=True)]
        sums = go_through([x.where(x != 0, torch.finfo(torch.float32).tiny ** 0.5) for x in counts])
        if trains:
            self.plan = runs[0][1].plan
            self._collect(
                [pipeline for _, pipeline, _ in runs], [pipeline for pipeline, _ in own], stored, sums
            )
        return float(world.sum_all(sums.losses).sum())

    def _collect(
        self, pipelines: list[Pipeline], own: list[Pipeline], stored: dict[str, torch.Tensor], sums: Sums
    ) -> None:
        """A gradient's parts are added in one order, whichever ranks made them."""
        world = self.world
        for name, parts in pipelines[0].trace.gradients.items():
            owner = self.holdings.prepare_update(name, stored[name], pipelines[0].rank_of[parts[-1]])
            places = {(k, p.rank_of[part]) for p in own for k, part in enumerate(p.trace.gradients[name])}
            total = None
            for k, rank in sorted(places):
                if rank in world.ranks or owner in world.ranks:
                    part = (
                        sums.gradients.pop((name, k, rank))
                        if rank in world.ranks
                        else torch.empty_like(stored[name])
                    )
                    world.move(part, rank, owner)
                    total = part if total is None else total.add_(part)
            if owner in world.ranks:
                stored[name].grad = (torch.zeros_like(stored[name]) if total is None else total).contiguous()
                world.sum_replicas(stored[name].grad)

    def update(self, optimizer: torch.optim.Optimizer) -> None:
        optimizer.step()
