import numpy as np
import yaml
from support.helpers import open_recording

from surgical_task_ros import api


def test_converted_recording_gives_identical_predictions(get_model, held_out_video, tmp_path):
    api.convert(held_out_video, bag := tmp_path / "a")
    from_file, from_bag = (api.recognize(get_model(), path) for path in (held_out_video, bag))
    assert from_bag.labels == from_file.labels
    assert np.array_equal(from_bag.probabilities, from_file.probabilities)
    assert open_recording(bag).read_labels(100) == open_recording(held_out_video).read_labels(100)
    # Compression inside MCAP is not rosbag2's file compression, which it would try to undo.
    metadata = yaml.safe_load((bag / "metadata.yaml").read_text())["rosbag2_bagfile_information"]
    assert (metadata["compression_mode"], metadata["compression_format"]) == ("", "")


def test_convert_preserves_the_author_of_predicted_labels(held_out_video, tmp_path):
    (labels := tmp_path / "predicted.csv").write_text(
        "start,end,label,labelled_by\n1,2,Push,model\n"
    )
    api.convert(held_out_video, tmp_path / "a", labels=labels, inputs="kinematics")
    assert open_recording(tmp_path / "a").read_labels(100).is_predicted
