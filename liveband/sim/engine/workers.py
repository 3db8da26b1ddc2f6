"""Run jobs chunk by chunk, here or on an executor, and join the results in a fixed order."""

import copy
import functools
import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import (
    BrokenExecutor,
    Executor,
    Future,
    ProcessPoolExecutor,
    ThreadPoolExecutor,
)
from contextlib import closing

import numpy as np

from liveband.errors import InvalidInput, LivebandError
from liveband.inputs import checks
from liveband.sim import size_limits
from liveband.sim.engine.curves import Curves
from liveband.sim.engine.job import Chunk, Job
from liveband.sim.engine.loop import run_chunk
from liveband.sim.results import Simulation
from liveband.sim.runs import Ends
from liveband.sim.size_limits import check_size
from liveband.sim.world.outline import Outline

Progress = Callable[[float, float], None]
# Below this many steps, starting workers costs more than it saves.
_LARGE, _LARGE_WITH_MODELS = 2_000_000, 50_000
# Finished chunks wait for their turn to be joined, so only so many are handed out at once.
_STEPS_IN_FLIGHT = 4_000_000


def run_jobs(
    jobs: Mapping[str, Job],
    *,
    executor: Executor | None,
    workers: int | None,
    progress: Progress | None,
) -> list[Simulation]:
    steps = sum(job.runs * job.world.horizon for job in jobs.values())
    remedy = "Use fewer runs or a shorter horizon."
    check_size("The number of steps, runs × horizon,", steps, size_limits.STEPS, remedy)
    kept = sum(max(job.world.horizon, job.runs * job.world.arms) for job in jobs.values())
    check_size("The size of the results", kept, size_limits.CELLS, "Compare fewer designs.")
    if executor is not None and not hasattr(executor, "submit"):
        raise InvalidInput(
            f"executor must be a concurrent.futures.Executor, got {checks.brief(executor)}"
        )
    if workers is None:
        slow = any(job.personalises for job in jobs.values())
        workers = _cores() if steps >= (_LARGE_WITH_MODELS if slow else _LARGE) else 1
    chunks = [chunk for job in jobs.values() for chunk in job.chunks()]
    workers = min(checks.whole("workers", workers, 1, 1024), len(chunks))
    runs, done = sum(job.runs for job in jobs.values()), 0

    def tell(chunk: Chunk, share: float) -> None:
        if progress:
            progress(done + share * len(chunk.offset), runs)

    if executor is None and workers == 1:
        pieces = (run_chunk(c, progress and functools.partial(tell, c)) for c in chunks)
    else:
        pieces = _farm_out(chunks, executor, workers)
    results, turns = [], zip(chunks, pieces, strict=True)
    with closing(pieces):
        for name, job in jobs.items():
            parts: list[Ends] = []
            last = done + job.runs
            while done < last:
                chunk, (ends, more) = next(turns)
                if not parts:
                    # An executor may hand one result to several callers, as Dask does.
                    curves = more if executor is None else copy.deepcopy(more)
                else:
                    curves.merge(more)
                parts.append(ends)
                tell(chunk, 1.0)
                done += len(chunk.offset)
            results.append(_join(name, job, parts, curves))
    return results


def _farm_out(
    chunks: list[Chunk], executor: Executor | None, workers: int
) -> Generator[tuple[Ends, Curves], None, None]:
    pool = executor or _own_pool(workers)
    ahead = max(_STEPS_IN_FLIGHT // chunks[0].job.world.horizon, workers + 1)
    futures: deque[Future[tuple[Ends, Curves]]] = deque()
    try:
        for chunk in chunks:
            futures.append(pool.submit(run_chunk, chunk))
            if len(futures) >= ahead:
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()
    except BrokenExecutor as error:
        raise LivebandError(
            "A worker died, perhaps for lack of memory. Try again with fewer workers"
        ) from error
    finally:
        # Cancelling a process pool's futures from here would race with the death of its workers.
        if executor is None:
            pool.shutdown(cancel_futures=True)
        else:
            for future in futures:
                future.cancel()


def _own_pool(workers: int) -> Executor:
    # A spawned process would run the user's script again, and not know their own policies.
    if sys.platform != "linux" or multiprocessing.current_process().daemon:
        return ThreadPoolExecutor(workers)
    return ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _end_with_parent)


def _end_with_parent() -> None:
    """Leave at once, and without a traceback, on Ctrl-C or when the parent is killed."""

    def watch() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=watch, daemon=True).start()


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _join(name: str, job: Job, parts: list[Ends], curves: Curves) -> Simulation:
    ends = {key: np.concatenate([vars(part)[key] for part in parts]) for key in vars(parts[0])}
    mean_reward, optimal_share, allocation, mean_regret = curves.finish(job.runs)
    mean_reward += job.origin
    return Simulation(
        name=name,
        settings=job.settings,
        world=Outline.of(job.world),
        seed=job.seed,
        batch=job.batch,
        metrics=tuple(job.metrics),
        stop=job.stop,
        **ends,
        mean_reward=mean_reward,
        optimal_share=optimal_share,
        mean_regret=mean_regret,
        allocation=allocation,
        allocation_steps=np.arange(0, job.world.horizon, curves.stride),
    )
