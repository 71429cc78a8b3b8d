"""Characters that XML 1.0 forbids, in task names and file names."""

import json
from urllib.parse import unquote
from xml.etree import ElementTree

import pytest

from surgical_task_ros import api
from surgical_task_ros.core.errors import InputError
from surgical_task_ros.io.annotations.base import check_task_names


@pytest.mark.parametrize("tool", ["elan", "label-studio"])
@pytest.mark.parametrize("character", "\ufffe\uffff\x0b\x0c\ud800", ids=ascii)
def test_export_rejects_task_name_that_is_invalid_in_xml(
    video_copy, tmp_path, run_invalid_command, tool, character
):
    value = {"ranges": [{"start": 1, "end": 50}], "timelinelabels": [f"a{character}b"]}
    task = {"recording": video_copy.stem, "fps": 10, "tasks": [value]}
    (labels := tmp_path / "labels.json").write_text(json.dumps([task]))
    video_copy.with_suffix(".csv").unlink()
    options = ["--format", tool, "--labels", labels, "--inputs", "kinematics"]
    error = run_invalid_command("export", video_copy, *options, "--out", tmp_path / "out")
    assert f"U+{ord(character):04X}" in error
    assert not (tmp_path / "out").exists()


def test_rejected_characters_match_expat():
    for code_point in (*range(0x10002), 0x1FFFE, 0x10FFFF):
        try:
            ElementTree.fromstring(f"<a>&#{code_point};</a>")
        except ElementTree.ParseError:
            with pytest.raises(InputError):
                check_task_names([chr(code_point)], "source")
        else:
            check_task_names([chr(code_point)], "source")


def test_elan_export_percent_encodes_video_name_that_is_invalid_in_xml(video_copy, tmp_path):
    video = video_copy.rename(video_copy.with_name("a\x01\ufffe.mp4"))
    api.export(video, tmp_path / "out", format="elan")
    media = ElementTree.parse(tmp_path / "out" / f"{video.stem}.eaf").find(".//*[@MEDIA_URL]")
    assert (tmp_path / "out" / unquote(media.get("RELATIVE_MEDIA_URL"))).samefile(video)
