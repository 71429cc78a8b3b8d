import pytest

from surgical_task_ros.compute.execution import ExecutionContext
from surgical_task_ros.core.errors import InputError


@pytest.fixture
def paths(tmp_path):
    """Three paths, of which the second does not exist."""
    for name in "ac":
        (tmp_path / name).write_text(name)
    return [tmp_path / name for name in "abc"]


@pytest.mark.parametrize("jobs", [1, 2])
def test_map_valid_skips_an_unreadable_item_and_reports_progress(paths, caplog, jobs):
    fractions = []
    context = ExecutionContext(jobs, progress=lambda _, fraction: fractions.append(fraction))
    assert context.map_valid(lambda path: path.read_text(), paths, "reading") == ["a", "c"]
    assert caplog.messages == [f"skipped {paths[1]}: No such file or directory"]
    assert fractions == [0, 1 / 3, 2 / 3, 1]
    with pytest.raises(InputError, match="No such file"):
        context.map_valid(lambda path: path.read_text(), paths[1:2], "reading")


@pytest.mark.parametrize("jobs", [1, 2])
def test_background_error_is_raised_only_by_the_future_of_its_item(paths, jobs):
    context = ExecutionContext(jobs)
    with context.submit_in_background(lambda path: path.read_text(), paths, "reading") as futures:
        first, second, third = futures
    assert (first.result(), third.result()) == ("a", "c")
    with pytest.raises(InputError, match="No such file"):
        second.result()
