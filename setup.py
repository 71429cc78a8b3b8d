"""Add the generated ROS interfaces to a pip build, on platforms where the generators run."""

import os
import platform
import shutil
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from setuptools import Command, Distribution, __version__, setup

# Ubuntu 22.04's pip builds with the system's setuptools, which would silently install nothing.
if int(__version__.partition(".")[0]) < 61:
    sys.exit("this pip is too old: run `make install`, or first `pip install --upgrade pip`")

PACKAGE = "surgical_task_ros"
# The distribution of the ROS wheels. It must match the installed rclpy: see `make test-kilted`.
DISTRIBUTION = os.environ.get("SURGICAL_TASK_ROS_WHEELS", "jazzy")
DISTRIBUTION_PACKAGES = {
    "jazzy": ["rclpy[fastrtps]==7.1.6", "python-cmake-module"],
    "kilted": ["rclpy[fastrtps]==9.1.2", "ament-cmake-ros-core"],
}
COMMON_PACKAGES = [
    "std-msgs",
    "ament-cmake",
    "ament-package",
    "ament-cmake-ros",
    "ament-cmake-gmock",
    "ament-cmake-gtest",
    "ament-cmake-pytest",
    "ament-cmake-include-directories",
    "rosidl-default-generators",
    "rosidl-core-generators",
]
GENERATORS = [
    f"ros-{DISTRIBUTION}-{name}" for name in DISTRIBUTION_PACKAGES[DISTRIBUTION] + COMMON_PACKAGES
]
BUILD_REQUIREMENTS = [*GENERATORS, "catkin_pkg", "cmake", "ninja", "numpy"]
# Where a ROS installation is sourced, colcon generates the interfaces.
CAN_GENERATE = (
    (platform.system(), platform.machine()) == ("Linux", "x86_64")
    and shutil.which("c++") is not None
    and "ROS_DISTRO" not in os.environ
)


class InstallInterfaces(Command):
    """Run CMake, and install its libraries under the prefix and its modules beside the sources."""

    user_options = []  # noqa: RUF012

    def initialize_options(self) -> None:
        self.install_dir = self.root = self.force = None

    def finalize_options(self) -> None:
        self.set_undefined_options("install", ("install_data", "install_dir"))

    def get_outputs(self) -> list[str]:
        return []

    def get_inputs(self) -> list[str]:
        return []

    def run(self) -> None:
        # The generators are in the installer's temporary build environment, which is not sys.prefix.
        site_packages = Path(find_spec("ament_package").origin).parents[1]
        prefix = site_packages.parents[2]
        library_path = os.pathsep.join(
            map(str, [prefix / "lib", *site_packages.glob("ros_*.libs")])
        )
        environment = os.environ | {
            "AMENT_PREFIX_PATH": str(prefix),
            "CMAKE_PREFIX_PATH": str(prefix),
            "LD_LIBRARY_PATH": library_path,
            # uv compiles no bytecode, and the build imports the same modules in dozens of processes.
            "PYTHONDONTWRITEBYTECODE": "",
        }
        with tempfile.TemporaryDirectory() as temporary_directory:
            build_directory = Path(temporary_directory, "build")
            staging_path = Path(temporary_directory, "staging")
            options = [
                "-GNinja",
                "-DPIP_BUILD=ON",
                "-DBUILD_TESTING=OFF",
                "-Wno-dev",
                f"-DPython3_EXECUTABLE={sys.executable}",
                f"-DCMAKE_INSTALL_PREFIX={staging_path}",
            ]
            for arguments in (
                ["-S", ".", "-B", build_directory, *options],
                [
                    "--build",
                    build_directory,
                    "--parallel",
                    str(os.cpu_count()),
                    "--target",
                    "install",
                ],
            ):
                subprocess.run(["cmake", *arguments], check=True, env=environment)
            python_directory = next(staging_path.glob("lib/python*"))
            generated_package = next(python_directory.glob(f"*/{PACKAGE}"))
            shutil.copytree(
                generated_package,
                Path(self.get_finalized_command("install").install_lib, PACKAGE),
                ignore=lambda directory, _: [
                    "__pycache__",
                    *["__init__.py"] * (directory == str(generated_package)),
                ],
                dirs_exist_ok=True,
            )
            shutil.rmtree(python_directory)
            shutil.copytree(staging_path, self.install_dir, dirs_exist_ok=True)


class BinaryDistribution(Distribution):
    """A distribution with data files to install, whose wheel is platform-specific."""

    def has_data(self) -> bool:
        return True

    has_data_files = has_ext_modules = has_data


if __name__ == "__main__":
    if CAN_GENERATE:
        setup(
            setup_requires=BUILD_REQUIREMENTS,
            cmdclass={"install_data": InstallInterfaces},
            distclass=BinaryDistribution,
        )
    else:
        setup()
