import os
import signal
import threading

import numpy as np
from distributed import LocalCluster

from surgical_task_ros import api


def test_cluster_result_equals_local_result_after_a_worker_is_killed(
    operations, held_out_video, tmp_path, monkeypatch, short_search
):
    train_options = {"method": "quellec", "inputs": "kinematics"}
    expected = api.recognize(api.train(operations, **train_options), held_out_video).probabilities
    monkeypatch.setenv("SURGICAL_TASK_CACHE", str(tmp_path))
    cluster_options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "worker_dashboard_address": None,
    }
    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        **cluster_options,
    ) as cluster:
        worker_pid = cluster.workers[0].pid
        killed = threading.Event()

        def kill_worker(stage, fraction):
            if stage == "reading" and fraction > 0 and not killed.is_set():
                killed.set()
                os.kill(worker_pid, signal.SIGKILL)

        model = api.train(
            operations, scheduler=cluster.scheduler_address, progress=kill_worker, **train_options
        )
    assert killed.is_set()
    assert np.array_equal(api.recognize(model, held_out_video).probabilities, expected)
