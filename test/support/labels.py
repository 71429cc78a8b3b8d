import pytest

from support.helpers import open_recording
from surgical_task_ros.core.errors import InputError
from surgical_task_ros.io.probe import get_duration_s, probe_streams


def read_spans(path, **options):
    """Return the recording's spans as (start, end, task), rounded to milliseconds."""
    recording = open_recording(path, **options)
    labels = recording.read_labels(get_duration_s(probe_streams(recording)))
    return [(round(span.start_s, 3), round(span.end_s, 3), span.task) for span in labels.spans]


def get_refusal(path, **options):
    with pytest.raises(InputError) as error:
        read_spans(path, **options)
    return str(error.value)
