"""The API functions that are derived from the declared options."""

import inspect

import pytest

from surgical_task_ros import api
from surgical_task_ros.api.options import CommonOptions


@pytest.mark.parametrize(
    ("name", "expected_names"),
    [
        ("inspect", "data"),
        ("read", "recording"),
        ("train", "data out"),
        ("teach", "model data out"),
        ("recognize", "model recording out"),
        ("segment", "data out"),
        ("evaluate", "data"),
        ("convert", "recording out"),
        ("export", "data out"),
        ("report", "data out"),
        ("review", "data out"),
    ],
)
def test_signature_and_docstring_list_every_argument(name, expected_names):
    function = getattr(api, name)
    parameters = inspect.signature(function).parameters
    positional_names = [
        parameter.name
        for parameter in parameters.values()
        if parameter.kind != parameter.KEYWORD_ONLY
    ]
    assert positional_names == expected_names.split()
    assert parameters["jobs"].annotation is int
    assert all(f"\n    {parameter}: " in function.__doc__ for parameter in parameters)


def test_none_counts_as_omitted(held_out_video):
    result = api.inspect(held_out_video, inputs=None, jobs=None, labels=None, wavelet=None)
    assert result == api.inspect(held_out_video)


def test_lists_may_be_comma_separated():
    config = CommonOptions(arms="left=/a, right", units=["mm", "deg"]).to_read_config()
    assert (config.arms, config.requested_arms) == (("left=/a", "right"), ("left", "right"))
    assert config.units == ("mm", "deg")


@pytest.mark.parametrize(
    ("name", "options", "expected_error"),
    [
        ("train", {"clusters": 3}, "clusters: does not apply to train"),
        ("train", {"seed": 2**32}, "seed must be from 0 to 4294967295"),
        ("inspect", {"jobs": -1}, "jobs must be from 0"),
        ("segment", {"labels": "labels"}, "--labels: does not apply"),
        ("evaluate", {"denoise": False}, "denoise: does not apply to the method learned"),
        ("evaluate", {"method": "auto", "rate_hz": 5}, "rate_hz: does not apply"),
        ("evaluate", {"predicted": "labels", "backbone": "a"}, "backbone: does not apply"),
        ("export", {"out": "out", "format": "anvil"}, "format must be one of lerobot, boris"),
        ("export", {"out": "out", "format": "lerobot", "rate_hz": 2.5}, "must be an integer"),
    ],
)
def test_invalid_option_raises_input_error(name, options, expected_error, tmp_path):
    with pytest.raises(api.InputError, match=expected_error):
        getattr(api, name)(tmp_path, **options)
