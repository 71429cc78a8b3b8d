"""Install the committed source as users do, and run live recognition in each installation.

Usage: installs.py pip [PYTHON…]. Uses clean virtual environments. The first Python gets every
kind of installation. Each other one installs a git URL, with NumPy 1.

Or: installs.py robot PYTHON [TORCH]. With ROS sourced, on a system Python that has colcon and
that system's old packages. The ROS wheels, laid out like /opt/ros, substitute for ROS.

Or: installs.py sizes. Prints the size that each extra adds.

Or: installs.py speed [REVISION…]. Times `make install` in a fresh clone of each git revision, with
empty caches. The default is release 0.2.0, then HEAD.
"""

import os
import runpy
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from importlib.metadata import distribution
from pathlib import Path

import common  # noqa: F401  # isort: skip
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from support.rig import RosTestbed, wait_until

from surgical_task_ros import api
from surgical_task_ros.io.messages import PROBABILITIES
from surgical_task_ros.simulation.operation import PULL, record_operation

ROOT = Path(__file__).parents[1].resolve()
BASELINE_REVISION = "6fce9f5"  # Release 0.2.0.
# The variables that the ROS wheels set in this environment must not leak into the others.
CLEAN_ENVIRONMENT = {
    k: v
    for k, v in os.environ.items()
    if k not in ("_ROS_WHEELS_BOOTSTRAP_COMPLETE", "LD_LIBRARY_PATH", "PYTHONPATH")
}


def run_command(*command: object, directory: Path, **variables: str) -> str:
    process = subprocess.run(
        list(map(str, command)),
        cwd=directory,
        env=CLEAN_ENVIRONMENT | variables,
        capture_output=True,
        text=True,
        check=False,
    )
    if process.returncode:
        sys.exit(f"{command} failed:\n{process.stdout[-3000:]}{process.stderr[-3000:]}")
    return process.stdout


def create_virtualenv(
    work_directory: Path, name: str, python: str, *requirements: object, **variables: str
) -> Path:
    run_command(python, "-m", "venv", name, directory=work_directory)
    run_command(
        work_directory / name / "bin/pip",
        "install",
        "--no-compile",
        *requirements,
        directory=work_directory,
        **variables,
    )
    return work_directory / name / "bin"


def check_live_recognition(model: Path, command_template: str) -> bool:
    """`command_template` is a shell command that runs the node named in its `{}`."""
    with RosTestbed() as testbed:
        results = testbed.subscribe("task_probabilities", PROBABILITIES)
        testbed.run(
            "bash",
            "-c",
            command_template.format("task_recognizer") + ' --ros-args -p "model:=$0"',
            model,
            environment=CLEAN_ENVIRONMENT,
        )
        wait_until(lambda: results, 90)
        testbed.run(
            "bash",
            "-c",
            command_template.format("surgery_simulator"),
            environment=CLEAN_ENVIRONMENT,
        )
        return wait_until(lambda: any(message.current_task == PULL for _, message in results), 60)


def build_ros_setup(work_directory: Path, python: str) -> str:
    """Return a shell command equivalent to ROS's setup.bash, which adds no third-party library."""
    wheels = [
        *runpy.run_path(str(ROOT / "setup.py"))["GENERATORS"],
        "ros-jazzy-diagnostic-msgs",
        "ros-jazzy-sensor-msgs",
    ]
    prefix = create_virtualenv(work_directory, "ros", python, *wheels).parent
    (site,) = prefix.glob("lib/python*/site-packages")
    installed_names = [path.name.partition("-")[0] for path in site.glob("*.dist-info")]
    run_command(
        prefix / "bin/pip",
        "uninstall",
        "-y",
        *(n for n in installed_names if not n.startswith("ros_")),
        directory=work_directory,
    )
    libraries = ":".join(map(str, [prefix / "lib", *site.glob("ros_*.libs")]))
    return (
        f"export ROS_DISTRO=jazzy AMENT_PREFIX_PATH={prefix} CMAKE_PREFIX_PATH={prefix} "
        f"PYTHONPATH={site} LD_LIBRARY_PATH={libraries} PATH={Path(python).parent}:$PATH"
    )


def run_robot_install_benchmark(work_directory: Path, python: str, *torch: str) -> None:
    """Run the manual's installation steps. Without PyTorch, the method is `quellec`."""
    ros_setup = build_ros_setup(work_directory, python)
    clone, install = (
        work_directory / "workspace/src/surgical_task_ros",
        work_directory / "workspace/install",
    )
    run_command("git", "clone", ROOT, clone, directory=work_directory)
    make = f"make PYTHON={python} " + "".join(f"TORCH={version}" for version in torch)
    workspace_setup = f"{ros_setup}; source {install}/local_setup.bash"
    for seed in (1, 2, 3):
        record_operation(work_directory / "data", seed, 2)
    method = "quellec" if torch == ("",) else "learned"
    for step in (
        f"{ros_setup}; {make} install",
        f"{workspace_setup}; surgical-task segment {work_directory}/data --out {work_directory}/clusters",
        f"{workspace_setup}; surgical-task train {work_directory}/data --method {method} "
        f"--out {work_directory}/model",
        f"{ros_setup}; {make} demo",
        f"{ros_setup}; {make} test ARGS='test/nodes/test_run.py test/nodes/test_launch.py'",
    ):
        run_command("bash", "-c", step, directory=clone)
        print("works:", step.rpartition("; ")[2].replace(str(work_directory), "…"), flush=True)
    command_template = (
        f"{workspace_setup}; exec {install}/surgical_task_ros/lib/surgical_task_ros/{{}}"
    )
    print("recognizes live:", check_live_recognition(work_directory / "model", command_template))


def run_pip_installs_benchmark(
    work_directory: Path, first_python: str = sys.executable, *other_pythons: str
) -> None:
    videos = [record_operation(work_directory / "data", seed, 2) for seed in (1, 2, 3)]
    api.train(videos, model := work_directory / "model")
    run_command("git", "clone", ROOT, "clone", directory=work_directory)
    run_command(
        sys.executable, "-m", "build", "--outdir", "dist", "clone", directory=work_directory
    )
    wheel, source = (
        next((work_directory / "dist").glob(pattern)) for pattern in ("*.whl", "*.tar.gz")
    )
    git_requirement = f"surgical_task_ros[ros,train] @ git+file://localhost{ROOT}"
    installations = {
        "wheel": (sys.executable, f"{wheel}[ros,train]"),
        "source archive": (first_python, f"{source}[ros,train]"),
        "git URL": (first_python, git_requirement),
    }
    installations |= {
        f"git URL, NumPy 1, {python}": (python, git_requirement, "numpy<2")
        for python in other_pythons
    }
    for index, (name, arguments) in enumerate(installations.items()):
        bin_directory = create_virtualenv(work_directory, f"environment{index}", *arguments)
        run_command(
            bin_directory / "surgical-task",
            "segment",
            videos[0],
            "--out",
            f"segments{index}",
            directory=work_directory,
        )
        print(
            f"{name}: recognizes live: {check_live_recognition(model, f'exec {bin_directory}/{{}}')}",
            flush=True,
        )
    non_ros_directory = create_virtualenv(
        work_directory, "pure", first_python, work_directory / "clone", ROS_DISTRO="none"
    )
    print(
        "without ROS:",
        run_command(
            non_ros_directory / "surgical-task",
            "recognize",
            model,
            videos[0],
            directory=work_directory,
        ).splitlines()[-1],
    )


def print_install_times(work_directory: Path, *revisions: str) -> None:
    """Print the wall and CPU time of `make install` for each of `revisions`."""
    for revision in revisions or (BASELINE_REVISION, "HEAD"):
        with tempfile.TemporaryDirectory(dir=work_directory) as directory:
            clone = Path(directory, "clone")
            run_command("git", "clone", ROOT, clone, directory=work_directory)
            run_command("git", "checkout", revision, directory=clone)
            start_s, start_times = time.perf_counter(), os.times()
            run_command(
                "make",
                "install",
                directory=clone,
                PATH=os.environ["PATH"].replace(f"{sys.prefix}/bin:", ""),
                PIP_CACHE_DIR=f"{directory}/pip",
                UV_CACHE_DIR=f"{directory}/uv",
            )
            wall_s, end_times = time.perf_counter() - start_s, os.times()
            user_s = end_times.children_user - start_times.children_user
            system_s = end_times.children_system - start_times.children_system
            build = run_command(
                ".venv/bin/python", "-c", "import torch; print(torch.__version__)", directory=clone
            )
            print(
                f"{revision}: {wall_s:.0f} s, {user_s + system_s:.0f} s of CPU,",
                f"PyTorch {build.strip()}, load average {os.getloadavg()[0]:.1f}",
                flush=True,
            )


def collect_requirements(
    name: str, extras: Iterable[str], visited: set[tuple[str, str]]
) -> set[str]:
    """Return the names of a distribution and its transitive requirements with `extras`."""
    for extra in ("", *extras):
        if (key := (canonicalize_name(name), extra)) not in visited:
            visited.add(key)
            for requirement in map(Requirement, distribution(name).requires or ()):
                if not requirement.marker or requirement.marker.evaluate({"extra": extra}):
                    collect_requirements(requirement.name, requirement.extras, visited)
    return {distribution_name for distribution_name, _ in visited}


def print_extra_sizes(work_directory: Path) -> None:
    """Print the size of the distributions that each extra adds, without bytecode."""
    counted: set[str] = set()
    for extras in ([], ["ros"], ["train"], ["torch"], ["lerobot", "dask"]):
        added = collect_requirements("surgical_task_ros", extras, set()) - counted
        size_bytes = sum(
            file.size or 0 for name in added for file in distribution(name).files or ()
        )
        print(",".join(extras) or "no extra", f"adds {size_bytes / 1e6:.0f} MB")
        counted |= added


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        {
            "pip": run_pip_installs_benchmark,
            "robot": run_robot_install_benchmark,
            "sizes": print_extra_sizes,
            "speed": print_install_times,
        }[sys.argv[1]](Path(temporary_directory), *sys.argv[2:])
