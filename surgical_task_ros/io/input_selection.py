"""Selection of the inputs that a set of recordings has in common."""

from collections import Counter
from collections.abc import Iterable, Sequence

from surgical_task_ros.core.errors import logger
from surgical_task_ros.core.samples import KINEMATICS, VIDEO, filter_arms, get_jaw_input, is_signal
from surgical_task_ros.io.recording import Recording, includes_input

_MAX_SUBSAMPLE_COUNT = 3


def subsample_recordings(recordings: Sequence[Recording]) -> Sequence[Recording]:
    """Return at most three evenly spaced recordings, for estimates that are too slow on all."""
    return recordings[:: -(-len(recordings) // _MAX_SUBSAMPLE_COUNT)]


def select_common_inputs(
    recordings: Sequence[Recording], *, with_all_arms: bool = False
) -> list[str]:
    """Return the inputs that half the recordings have, and those that the user requested."""
    counts = Counter(name for recording in recordings for name in recording.inputs)
    min_count = min(len(recordings) / 2, max(counts.values()))
    selected = {name for name, count in counts.items() if count >= min_count or is_signal(name)}
    for arm in filter_arms(counts) if with_all_arms else ():
        jaw = get_jaw_input(arm)
        selected |= {arm, jaw} if counts[jaw] >= counts[arm] / 2 else {arm}
    for requested in recordings[0].requested_inputs:
        if requested == KINEMATICS and includes_input(selected, KINEMATICS):
            continue
        # Half is now counted among the recordings that have it, so that an arm keeps its jaw.
        matching_count = sum(includes_input(item.inputs, requested) for item in recordings)
        selected |= {
            name
            for name, count in counts.items()
            if count >= matching_count / 2
            and (includes_input([name], requested) or name == get_jaw_input(requested))
        }
    for name in sorted(counts.keys() - selected):
        logger.warning(
            "%s is not used: only %d of %d recordings have it", name, counts[name], len(recordings)
        )
    return sorted(selected, key=lambda name: (name != VIDEO, is_signal(name), name))


def warn_about_unused_inputs(recordings: Sequence[Recording], used: Sequence[str]) -> None:
    """Log each input that the user requested and a recording has, but that is not in `used`."""
    available = {name for recording in recordings for name in recording.inputs}
    requested = recordings[0].requested_inputs if recordings else ()
    for name in (*requested, *sorted(filter(is_signal, available))):
        if includes_input(available, name) and not includes_input(used, name):
            logger.warning("%s is not used: the model's inputs are %s", name, ", ".join(used))


def describe_missing_inputs(
    recording: Recording, available: Iterable[str], required: Sequence[str]
) -> str:
    """Return a message that names the `required` inputs not in `available`, or an empty string."""
    missing = [name for name in required if name not in set(available)]
    return f"{recording.path}: has no {', '.join(missing)}" if missing else ""
