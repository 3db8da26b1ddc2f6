from concurrent.futures import ThreadPoolExecutor

from distributed import Client

from liveband.sim import World, simulate


def test_two_equal_simulations_at_once_on_one_dask_process():
    """Dask runs equal tasks once, and gives both callers the very same object."""
    world = World([0.3, 0.5], 60)

    def run(executor):
        plain = {"policy": "greedy", "estimator": "sample-average"}
        return simulate(world, runs=4500, seed=7, executor=executor, workers=1, **plain).to_dict()

    local = {"processes": False, "protocol": "inproc://", "dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=1, threads_per_worker=2, **local) as dask, ThreadPoolExecutor(2) as both:
        assert list(both.map(run, [dask.get_executor()] * 2)) == [run(None)] * 2
