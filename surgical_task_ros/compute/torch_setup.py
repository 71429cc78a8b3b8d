"""Device selection and seeding for PyTorch, which is optional and imported lazily."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from threadpoolctl import threadpool_limits

from surgical_task_ros.core.errors import InputError

_GPU_DEVICE_FILES = (Path("/dev/nvidiactl"), Path("/dev/kfd"), Path("/dev/dxg"))  # NVIDIA, AMD, WSL


def require_torch() -> None:
    if find_spec("torch") is None:
        raise InputError(
            "this command requires PyTorch: install the extra [torch] (see docs/install.md), "
            "or use --method quellec to train and --method auto to segment"
        )


def resolve_device(name: str = "auto") -> str:
    """Return the PyTorch device for `name`. `auto` selects the GPU if one is available."""
    require_torch()
    import torch

    if name == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    try:
        torch.empty(1, device=name)
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"device {name!r}: not available; try auto or cpu") from error
    return name


def is_gpu(name: str) -> bool:
    """Return whether `name` resolves to a GPU. `auto` imports PyTorch only if a GPU driver exists."""
    if name == "auto" and not (find_spec("torch") and any(map(Path.exists, _GPU_DEVICE_FILES))):
        return False
    return name != "cpu" and resolve_device(name) != "cpu"


@contextmanager
def use_seed(seed: int) -> Iterator[None]:
    """Run PyTorch seeded and single-threaded, then restore the caller's RNG state and thread count."""
    import torch

    previous_thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # Arithmetic on denormal gradients is slow.
    try:
        with torch.random.fork_rng([]), threadpool_limits(1, "blas"):
            torch.manual_seed(seed)
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(previous_thread_count)
