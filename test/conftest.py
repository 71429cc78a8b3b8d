import fcntl
import os
import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import settings
from support.helpers import STORED
from support.motion import record_with_force

from surgical_task_ros import api
from surgical_task_ros.cli.main import main
from surgical_task_ros.models.learned import method as learned
from surgical_task_ros.models.learned.config import LearnedConfig
from surgical_task_ros.models.quellec import method as quellec
from surgical_task_ros.models.quellec.config import QuellecConfig
from surgical_task_ros.simulation.operation import record_operation

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Fail on skips in CI, which has the data, ROS and browsers. No index has `launch`."""
    report = yield
    if (
        report.skipped
        and os.environ.get("SURGICAL_TASK_NO_SKIP")
        and "test_launch_file_loads" not in item.name
    ):
        report.outcome = "failed"
    return report


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Run the live tests first, on one worker. They mostly wait, so the other worker fills the time."""
    items.sort(key=lambda item: "testbed" not in item.fixturenames)
    for item in items:
        group = "live" if "testbed" in item.fixturenames else item.path.stem
        item.add_marker(pytest.mark.xdist_group(group))


def pytest_runtest_setup(item):
    if "PYTEST_XDIST_WORKER" in os.environ and "testbed" not in item.fixturenames:
        os.nice(max(0, 10 - os.nice(0)))


@pytest.fixture(scope="session", autouse=True)
def _isolate_cache(tmp_path_factory):
    os.environ["SURGICAL_TASK_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def _use_single_networks():
    """Train one network per view, to save time. Commands in subprocesses train full ensembles."""
    with pytest.MonkeyPatch.context() as patch:
        config = LearnedConfig(kinematic_members=1, video_members=1)
        patch.setattr(learned, "METHOD", learned.LearnedMethod(config))
        yield


@pytest.fixture(scope="session")
def data_root():
    if "SURGICAL_TASK_DATA" not in os.environ:
        pytest.skip("SURGICAL_TASK_DATA is not set")
    return Path(os.environ["SURGICAL_TASK_DATA"])


@pytest.fixture(scope="session")
def get_trial_path(data_root):
    return lambda name: (
        data_root / "jigsaws" / "Suturing" / "video" / f"Suturing_{name}_capture1.avi"
    )


@pytest.fixture(scope="session")
def operations(tmp_path_factory):
    """Return a directory of four labeled synthetic operations."""
    directory = tmp_path_factory.mktemp("operations")
    for seed in range(1, 5):
        record_operation(directory, seed, stitches=2)
    return directory


@pytest.fixture(scope="session")
def held_out_video(tmp_path_factory):
    """Return the video of a short operation that no model was trained on."""
    return record_operation(tmp_path_factory.mktemp("unseen"), 9, stitches=1)


@pytest.fixture
def video_copy(held_out_video, tmp_path):
    """Return a writable copy of `held_out_video`."""
    return shutil.copytree(held_out_video.parent, tmp_path / "copied") / held_out_video.name


@pytest.fixture(scope="session")
def train_shared_model(operations, tmp_path_factory):
    """Return a function that trains a named model on `operations`, once for all workers."""
    directory = tmp_path_factory.getbasetemp()
    directory = directory.parent if "PYTEST_XDIST_WORKER" in os.environ else directory

    def train_once(name, data=operations, **options):
        with (directory / f"{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (directory / name).exists():
                api.train(data, directory / name, **options)
        return directory / name

    return train_once


@pytest.fixture(scope="session")
def get_model(train_shared_model):
    def get_path(method="learned", inputs="video,kinematics"):
        return train_shared_model(f"{method}-{inputs}", method=method, inputs=inputs)

    return get_path


@pytest.fixture(scope="session")
def model_without_transfer(operations, train_shared_model, tmp_path_factory):
    """Return a kinematics model that was trained with `Transfer needle` unlabeled."""
    directory = tmp_path_factory.mktemp("untaught")
    for path in operations.glob("*_?.csv"):
        (directory / path.name).write_text(path.read_text().replace("Transfer needle", "?"))
    return train_shared_model("model-untaught", labels=directory, inputs="kinematics")


@pytest.fixture(scope="session")
def get_force_model(train_shared_model, tmp_path_factory):
    """Return a function that gives a model of `record_with_force`'s tasks, for some `inputs`."""
    directory = tmp_path_factory.mktemp("force")
    for seed in range(1, 4):
        record_with_force(directory, seed)
    return lambda inputs=None: train_shared_model(
        f"force-{inputs}", directory, inputs=inputs, signals="force=force"
    )


@pytest.fixture(scope="session")
def low_rate_model(train_shared_model):
    """Return a video model with a tick rate of 1 Hz."""
    return train_shared_model("model-slow", method="quellec", inputs="video", rate_hz=1)


@pytest.fixture(scope="session")
def backbone_model(train_shared_model):
    """Return a video model with a tiny untrained backbone, at 1 Hz."""
    backbone = str(STORED / "backbone" / "backbone")
    return train_shared_model("model-backbone", inputs="video", backbone=backbone, rate_hz=1)


@pytest.fixture(params=["learned", "quellec"])
def model(request, get_model):
    return get_model(request.param)


@pytest.fixture
def short_search(monkeypatch):
    """Shorten Quellec's search, for tests that do not depend on its result."""
    config = QuellecConfig(population=6, stall_generations=1)
    monkeypatch.setattr(quellec, "METHOD", quellec.QuellecMethod(config))


@pytest.fixture
def run_cli(capsys):
    """Return a function that runs a command, and returns its exit status, stdout and stderr."""

    def run(*arguments):
        capsys.readouterr()
        return main(list(map(str, arguments))), *capsys.readouterr()

    return run


@pytest.fixture
def run_invalid_command(run_cli):
    """Return a function that asserts a command's one-line error and status 2, and returns the line."""

    def run(*arguments):
        status, _, error = run_cli(*arguments)
        assert (status, len(error.splitlines())) == (2, 1), error
        return error

    return run


@pytest.fixture
def testbed():
    if not (find_spec("rclpy") and find_spec("surgical_task_ros.msg")):
        pytest.skip("needs rclpy and the built messages")
    from support.rig import RosTestbed

    with RosTestbed() as instance:
        yield instance
