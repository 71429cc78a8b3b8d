"""Check export and import against the real `lerobot` package, in a separate environment.

Usage: lerobot_check.py DIRECTORY [PYTHON]. The environment is created in DIRECTORY if it is missing.
"""

import sys
import tempfile
from pathlib import Path

import common  # noqa: F401  # isort: skip
import numpy as np
from installs import create_virtualenv, run_command

from surgical_task_ros import api
from surgical_task_ros.io.opening import open_recordings
from surgical_task_ros.io.probe import probe_streams
from surgical_task_ros.io.recording import ReadConfig
from surgical_task_ros.io.resampling import resample_recording
from surgical_task_ros.simulation.operation import record_operation

# Loads the exported data set, saves the decoded frames, and rewrites the first 120 as two episodes.
LEROBOT_SCRIPT = """
import numpy as np
from lerobot import __version__
from lerobot.datasets.lerobot_dataset import LeRobotDataset

camera, keys = "observation.images.endoscope", ("observation.state", "action", "subtask")
exported = LeRobotDataset("local/exported", root="exported", video_backend="pyav")
items = [exported[n] for n in range(120)]
last = exported[len(exported) - 1]
images = [(255 * item[camera]).permute(1, 2, 0).byte().numpy() for item in items]
np.savez("decoded", images=images, **{key: [item[key] for item in items] for key in keys})
fields = ("dtype", "shape", "names")
features = {key: {k: exported.features[key][k] for k in fields} for key in (camera, *keys)}
rewritten = LeRobotDataset.create(
    "local/rewritten", exported.fps, features, root="rewritten", video_backend="pyav"
)
for count, (item, image) in enumerate(zip(items, images), 1):
    rewritten.add_frame({camera: image, "task": item["task"], **{key: item[key] for key in keys}})
    if count % 60 == 0:
        rewritten.save_episode()
rewritten.finalize()
print(f"lerobot {__version__} loads {exported.num_episodes} episodes and {len(exported)} frames")
spans = LeRobotDataset("local/spans", root="spans", video_backend="pyav")
for episode in spans.meta.episodes:
    item = spans[episode["dataset_from_index"]]
    if episode["recording"] == spans.meta.episodes[0]["recording"]:
        original = exported[int(np.ceil(episode["start_s"] * spans.fps - 1e-3))]
        assert item["task"] == original["subtask"] and item["action"].equal(original["action"])
        assert (item[camera] - original[camera]).abs().mean() < 0.01
print(f"it loads {spans.num_episodes} episodes of spans, which agree with the whole recording")
"""


def compare_frames(
    name: str, frames: list, expected: dict[str, np.ndarray], first_index: int
) -> None:
    for index, frame in enumerate(frames, first_index):
        pose, image = frame.samples["PSM1"], frame.samples["video"].pixels()[..., ::-1]
        np.testing.assert_allclose(
            pose.position, expected["observation.state"][index, :3], atol=1e-6
        )
        assert frame.task == expected["subtask"][index]
        errors = np.abs(expected["images"][:, ::8, ::8] - image[::8, ::8].astype(int)).mean(
            (1, 2, 3)
        )
        assert errors[index] < min(4, errors.min() + 0.05), (index, errors.argmin())
    print(f"{name}: the poses, images and labels of {len(frames)} frames agree")


def main(environment_directory: Path, python: str = sys.executable) -> None:
    if not environment_directory.exists():
        create_virtualenv(
            environment_directory.parent, environment_directory.name, python, "lerobot[dataset]"
        )
    with tempfile.TemporaryDirectory() as temporary_directory:
        work_directory = Path(temporary_directory)
        videos = [record_operation(work_directory / "data", seed, 1) for seed in (1, 2)]
        api.export(videos, work_directory / "exported", format="lerobot")
        api.export(videos, work_directory / "spans", episodes="spans")
        print(
            run_command(
                environment_directory / "bin/python",
                "-c",
                LEROBOT_SCRIPT,
                directory=work_directory,
                HF_HUB_OFFLINE="1",
                HF_HOME=temporary_directory,
            ).strip()
        )
        expected = dict(np.load(work_directory / "decoded.npz"))
        compare_frames("our export, read by lerobot", list(api.read(videos[0]))[:120], expected, 0)
        second_episode = open_recordings(work_directory / "rewritten", ReadConfig())[1]
        compare_frames(
            "lerobot's data set, read by us",
            list(resample_recording(second_episode, probe_streams(second_episode), 30)),
            expected,
            60,
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), *sys.argv[2:])
