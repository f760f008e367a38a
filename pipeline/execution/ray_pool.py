"""A pool of Ray actors. The scheduler does all restarts and retries, so Ray's own are switched off."""

import itertools
import logging
import math
import os
import queue
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar, cast

import numpy as np
import ray
from ray.exceptions import OutOfMemoryError, RayError, RayTaskError, RuntimeEnvSetupError

from interpreter.formats import model_content
from pipeline.errors import JobRefused
from pipeline.execution.pool import Done, Event, Failure, Fault, Ready, WorkItem
from pipeline.execution.ray_actor import Abilities, Actor, ActorSetup, Missing
from pipeline.execution.ray_health import require_living_ray
from pipeline.execution.ray_setup import setup_failure
from pipeline.execution.relay import relay
from pipeline.execution.sizing import Needs
from pipeline.execution.sweep import Sweep
from pipeline.job.execution_options import ExecutionOptions
from pipeline.job.plugins import Plugins
from pipeline.storage.remote import Remote
from pipeline.version import __version__

T = TypeVar("T")
U = TypeVar("U")

_CENSUS_SECONDS = 1.0
_RELAYS_AT_ONCE = 32
_OURS = "our own actors may be among those that hold them, and still starting"

log = logging.getLogger(__name__)


class RayPool:
    def __init__(self, options: ExecutionOptions, plugins: Plugins, needs: Needs, *, can_grow: bool) -> None:
        execution = ExecutionOptions.model_construct(
            **{key: getattr(options, key) for key in ExecutionOptions.model_fields}
        )
        self._setup = ray.put(ActorSetup(execution, plugins, __version__, os.getcwd()))
        self._wanted = execution.workers
        self._can_grow = can_grow
        # Asking for more than any node has would wait for ever, on an estimate.
        most = max(node["Resources"].get("memory", 0) for node in ray.nodes() if node["Alive"])
        self._needs = needs
        self._memory = int(min(needs.own_bytes, most))
        self._warm: list[Any] = []
        self._contents: dict[str, Any] = {}
        """Of the models that some node lacks. Ray brings each to a node once, into memory that actors share."""
        self._actor_class = ray.remote(num_cpus=1, num_gpus=needs.gpus, memory=self._memory, max_restarts=0)(Actor)
        self._actors: dict[int, Any] = {}
        self._abilities: dict[int, Abilities] = {}
        self._joined_at: dict[int, float] = {}
        # Callbacks cost the same for any number of actors, where `ray.wait` looks at all of them each time.
        self._ended = queue.SimpleQueue[tuple[int, Future[Any]]]()
        self._relays = ThreadPoolExecutor(_RELAYS_AT_ONCE, "relay")
        self._relaying = False
        self._room = 0
        self._next_census = -math.inf
        if not can_grow and not self._count_room():
            raise JobRefused(f"{self.why_pending()}; choose another --backend, or join a cluster with --address")
        if not (can_grow or needs.gpus) and self._room < int(ray.cluster_resources()["CPU"]):
            log.warning("this machine's memory holds only %d workers of about %.1f GB", self._room, self._memory / 1e9)

    def begin(self, sweep: Sweep) -> None:
        self._sweep = sweep
        self._shared_sweep = ray.put(sweep)
        self._warm += [self._actors.pop(worker) for worker in list(self._abilities)]
        for worker in list(self._actors):
            self.dismiss(worker)
        self._abilities = {}
        self._ended = queue.SimpleQueue()

    def limit(self) -> int:
        room = self._count_room()
        if not self._can_grow:
            return min(room, self._wanted or room)
        # Actors beyond the room stay pending, which is what an autoscaler goes by.
        return self._wanted or room + max(2, room // 2)

    def spawn(self, worker: int) -> None:
        self._actors[worker] = self._warm.pop() if self._warm else self._actor_class.remote()
        self._join(worker, [])

    def assign(self, worker: int, item: WorkItem) -> None:
        actor, abilities = self._actors[worker], self._abilities[worker]
        if abilities.reads and abilities.writes:
            self._watch(worker, actor.run.remote(item).future())
        else:
            self._watch(worker, self._relays.submit(relay, actor, abilities, self._sweep, item))

    def dismiss(self, worker: int) -> None:
        self._abilities.pop(worker, None)
        ray.kill(self._actors.pop(worker))

    def wait(self, seconds: float) -> Sequence[Event]:
        try:
            ended = [self._ended.get(timeout=seconds)]
        except queue.Empty:
            return []
        finally:
            require_living_ray()
        ended += [self._ended.get() for _ in range(self._ended.qsize())]
        outcomes = [(worker, self._outcome(worker, future)) for worker, future in ended if worker in self._actors]
        return [(worker, outcome) for worker, outcome in outcomes if outcome]

    def map(self, function: Callable[[T], U], items: Sequence[T]) -> Iterator[U]:
        actors = [self._actors[worker] for worker, abilities in self._abilities.items() if abilities.writes]
        if not actors:
            yield from map(function, items)
            return

        def finish(item: T, reply: Any) -> U:
            try:
                return cast(U, ray.get(reply))
            except RayError:  # a lost actor costs only time, and any other fault shows again here
                return function(item)

        under_way = deque[tuple[T, Any]]()
        for item, actor in zip(items, itertools.cycle(actors)):
            if len(under_way) == len(actors):
                yield finish(*under_way.popleft())
            under_way.append((item, actor.apply.remote(function, item)))
        yield from itertools.starmap(finish, under_way)

    def why_pending(self) -> str:
        total, free = ray.cluster_resources(), ray.available_resources()
        for name, amount in {"CPU": 1, "GPU": self._needs.gpus, "memory": self._memory}.items():
            if free.get(name, 0) < amount:
                has = f"{total[name]:g}, with {free.get(name, 0):g} free ({_OURS})" if total.get(name) else "none"
                if name == "memory":
                    return f"a worker needs {amount / 1e6:,.0f} MB, and Ray has {free.get(name, 0) / 1e6:,.0f} MB free"
                return f"a worker needs {amount:g} {name}, and Ray has {has}"
        if not self._count_room():
            return "no node has both a CPU and a GPU"
        return "the actors have their resources, but are still starting or loading the models"

    def close(self) -> None:
        for actor in [*self._warm, *self._actors.values()]:
            ray.kill(actor)
        self._relays.shutdown(cancel_futures=True)

    def _count_room(self) -> int:
        """How many actors the living nodes could hold."""
        if time.monotonic() >= self._next_census:
            self._next_census = time.monotonic() + _CENSUS_SECONDS
            self._room = sum(self._needs.room(node["Resources"]) for node in ray.nodes() if node["Alive"])
        return self._room

    def _join(self, worker: int, missing: Sequence[str]) -> None:
        for file in (model.file for model in self._sweep.models):
            if file.sha256 in missing and file.sha256 not in self._contents:
                self._contents[file.sha256] = ray.put(np.frombuffer(model_content(file.source()), np.uint8))
        shared = {"sweep": self._shared_sweep} | {sha256: self._contents[sha256] for sha256 in missing}
        self._joined_at[worker] = time.monotonic()
        self._watch(worker, self._actors[worker].join.remote(self._setup, shared).future())

    def _watch(self, worker: int, future: Future[Any]) -> None:
        ended = self._ended  # this sweep's
        future.add_done_callback(lambda _: ended.put((worker, future)))

    def _outcome(self, worker: int, future: Future[Any]) -> Ready | Done | Failure | None:
        if error := future.exception():
            return _failure_of(error) if isinstance(error, RayError) else Failure.of(error)
        outcome: Abilities | Missing | Done | Failure = future.result()
        if isinstance(outcome, Missing):
            self._join(worker, outcome.files)
            return None
        if not isinstance(outcome, Abilities):
            return outcome
        unseen = {
            "the data": not outcome.reads and not self._sweep.dataset.is_in_memory,
            "the output folder": not outcome.writes,
        }
        if any(unseen.values()) and Remote.last_missed >= self._joined_at[worker]:
            self._join(worker, [])  # the store was away for us too, which says nothing of this node
            return None
        self._abilities[worker] = outcome
        if any(unseen.values()) and not self._relaying:
            self._relaying = True
            what = " or ".join(name for name, hidden in unseen.items() if hidden)
            log.warning("some nodes cannot reach %s, so their rows pass through the driver, which is slower", what)
        return Ready(outcome.node)


def _failure_of(error: RayError) -> Failure:
    if isinstance(error, OutOfMemoryError):
        return Failure(Fault.MEMORY, "Ray killed the actor because its node ran out of memory")
    if isinstance(error, RuntimeEnvSetupError):
        return Failure(Fault.LOST, f"a node could not set up the job's environment: {setup_failure(str(error))}")
    if isinstance(error, RayTaskError) or getattr(error, "actor_init_failed", False):
        last = str(error).strip().splitlines()[-1].strip()
        return Failure(Fault.FATAL, f"an actor cannot run circleval ({last}); install it alike on every node")
    return Failure(Fault.LOST, "the actor crashed, was killed, or lost its node")
