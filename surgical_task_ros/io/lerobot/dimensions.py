"""Selection of the features that hold an episode's poses, and the names of their dimensions."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from surgical_task_ros.io.kinematics.columns import (
    POSE_FIELDS,
    is_instrument,
    list_arms_with_poses,
    parse_column_name,
    parse_column_names,
    select_column_arms,
)
from surgical_task_ros.io.lerobot.layout import STATE_KEY
from surgical_task_ros.io.units import parse_header

ACTION_KEY = "action"
_CARTESIAN_KEY = "observation.cartesian_state"
_RELATIVE_NAME = re.compile(r"(^|_)(delta|rel|relative|diff|vel|velocity)(_|$)")
_SCALAR_FIRST_FIELDS = ("x", "y", "z", "qw", "qx", "qy", "qz", "jaw")
# The layouts that NVIDIA's GR00T-H documents for keys that only one Open-H dVRK dataset has.
_OPEN_H_NAMES = {
    f"{STATE_KEY}.left_arm_cartesian": _SCALAR_FIRST_FIELDS,
    f"{STATE_KEY}.right_arm_cartesian": _SCALAR_FIRST_FIELDS,
    _CARTESIAN_KEY: tuple(f"psm{n}_{field}" for n in (1, 2) for field in (*POSE_FIELDS, "jaw")),
}

# The snake_case name and the unit of each dimension, by feature. An unused one has an empty name.
FeatureHeaders = dict[str, list[tuple[str, str]]]


def select_features(
    info: Mapping[str, Any], requested_arms: Sequence[str], warnings: list[str]
) -> FeatureHeaders:
    """Return the state features, and the action if only that has poses."""
    state, cartesian = (_read_headers(info, key, warnings) for key in (STATE_KEY, _CARTESIAN_KEY))
    if select_column_arms(list_names(state), requested_arms):
        return _merge_features(state, cartesian)
    measured = _merge_features(cartesian, state)
    if select_column_arms(list_names(measured), requested_arms):
        return measured
    commanded = {}
    for key, headers in _read_headers(info, ACTION_KEY, warnings).items():
        if any(map(_RELATIVE_NAME.search, [parse_header(key)[0], *(name for name, _ in headers)])):
            warnings.append(f"{key} is relative motion, so it is not read as poses")
        else:
            commanded[key] = headers
    complete_arms = list_arms_with_poses(names := list_names(commanded))
    arms = [arm.lower() for arm in select_column_arms(names, requested_arms)]
    if arms and set(arms) <= set(complete_arms):
        warnings.append(
            f"no observation has poses, so those of {', '.join(commanded)} stand in; "
            "they may be commanded poses, and not measured ones"
        )
        return _merge_features(commanded, measured)
    if unnamed_keys := [
        key
        for key in (STATE_KEY, _CARTESIAN_KEY, ACTION_KEY)
        if key in info["features"] and not _read_headers(info, key, []).get(key)
    ]:
        warnings.append(
            f"no kinematics from {', '.join(unnamed_keys)}: without named dimensions, the arms and "
            "the order of a quaternion are ambiguous; add `names` such as PSM1_x … PSM1_qw"
        )
    elif not measured:
        warnings.append(f"no {STATE_KEY} with named dimensions, so no kinematics")
    return measured


def list_names(features: FeatureHeaders) -> list[str]:
    return [name for headers in features.values() for name, _ in headers]


def _merge_features(preferred: FeatureHeaders, others: FeatureHeaders) -> FeatureHeaders:
    """Return both, without the names in `others` that repeat an arm's field in `preferred`."""
    fields = set(parse_column_names(list_names(preferred)).values())
    return preferred | {
        key: [("" if parse_column_name(name) in fields else name, unit) for name, unit in headers]
        for key, headers in others.items()
    }


def _read_headers(info: Mapping[str, Any], prefix: str, warnings: list[str]) -> FeatureHeaders:
    """Return the numeric features whose key starts with `prefix`, if their dimensions are known."""
    features: FeatureHeaders = {}
    for key, feature in info["features"].items():
        if not key.startswith(prefix) or feature["dtype"] in ("string", "video", "image"):
            continue
        names, size = _flatten_names(feature.get("names")), math.prod(feature["shape"])
        key_name, key_unit = parse_header(key.removeprefix(prefix))
        if size == 1 and key_name and (parse_column_name(key_name) or not names):
            features[key] = [(key_name, key_unit)]
            continue
        if len(names) != size and len(_OPEN_H_NAMES.get(key, ())) == size:
            names = list(_OPEN_H_NAMES[key])
            warnings.append(f"{key} has no named dimensions; using Open-H's: {', '.join(names)}")
        if len(names) == size and len(feature["shape"]) == 1:
            is_dvrk = "dvrk" in str(info.get("robot_type")).lower()
            features[key] = _add_arm(list(map(parse_header, names)), key_name, is_dvrk=is_dvrk)
    return features


def _add_arm(
    headers: list[tuple[str, str]], key_name: str, *, is_dvrk: bool
) -> list[tuple[str, str]]:
    """Prefix names such as `x` with the arm in the feature's key, or with a dVRK's only arm."""
    key_arm, _ = parse_column_name(f"{key_name}_x") or ("", "")
    arm = key_arm if is_instrument(key_arm) else "psm"
    prefixed = [
        (f"{arm}_{name}", unit)
        if (parse_column_name(f"{arm}_{name}") or ("",))[0] == arm and "psm" not in name
        else (name, unit)
        for name, unit in headers
    ]
    has_pose = arm in list_arms_with_poses([name for name, _ in prefixed])
    return prefixed if arm == key_arm or (is_dvrk and has_pose) else headers


def _flatten_names(names: Any) -> list[str]:
    """Return dimension names, which datasets store as a list, a nested list or a dict of lists."""
    if isinstance(names, str):
        return [names]
    if isinstance(names, dict) and all(isinstance(index, int) for index in names.values()):
        return sorted(names, key=names.__getitem__)
    parts = names.values() if isinstance(names, dict) else names or []
    return [name for part in parts for name in _flatten_names(part)]
