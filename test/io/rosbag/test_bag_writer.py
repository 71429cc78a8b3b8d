from mcap.reader import make_reader
from rosbags.rosbag2 import Reader
from support.helpers import open_recording

from surgical_task_ros import api


def test_parallel_compression_preserves_chunk_order_and_index(held_out_video, tmp_path):
    api.convert(held_out_video, tmp_path / "a")
    expected = [sample.stamp_ns for sample in open_recording(held_out_video).iter_samples()]
    with (tmp_path / "a" / "a.mcap").open("rb") as file:
        reader = make_reader(file)
        assert len(reader.get_summary().chunk_indexes) > 20
        stamps_ns = [message.log_time for *_, message in reader.iter_messages(log_time_order=False)]
        last_messages = list(reader.iter_messages(start_time=stamps_ns[-99]))
    assert [stamp_ns - stamps_ns[0] for stamp_ns in stamps_ns] == expected
    assert len(last_messages) == sum(stamp_ns >= stamps_ns[-99] for stamp_ns in stamps_ns)


def test_results_are_written_as_bags(get_model, held_out_video, tmp_path):
    timeline = api.recognize(get_model(), held_out_video, bag=tmp_path / "live")
    segmentation = api.segment(held_out_video, bag=tmp_path / "offline")
    counts = {}
    for name in ("live", "offline"):
        with Reader(tmp_path / name) as reader:
            counts |= {connection.topic: connection.msgcount for connection in reader.connections}
    assert counts == {
        "/task_probabilities": len(timeline.times_s) + 1,
        "/task_forecast": len(timeline.times_s) + 1,
        "/task_plot": len(timeline.times_s) + 1,
        "/segment_boundaries": len(timeline.boundaries),
        "/trajectory_segmenter/segment_boundaries": 2 * len(segmentation.segments),
    }
