"""Mapping of column names, as common recorders write them, to each arm's pose and jaw."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from surgical_task_ros.core.errors import InputError
from surgical_task_ros.core.samples import get_jaw_input
from surgical_task_ros.io.kinematics.orientations import (
    EULER_FIELDS,
    ORIENTATION_FORMS,
    QUATERNION_FIELDS,
)
from surgical_task_ros.io.tables import format_truncated_list
from surgical_task_ros.io.topics import select_arms

POSITION_FIELDS = ("x", "y", "z")
POSE_FIELDS = (*POSITION_FIELDS, *QUATERNION_FIELDS)
_ROTATION = "(?:orientation|ori|rotation|rot)"
_POSE_COLUMN = re.compile(
    r"(?P<arm>.+?)(?:_measured_cp|_position_cartesian_current|_cartesian)?"
    r"(?:_eef?|_end_effector)?(?:_pose|_transform)?_"
    r"(?:(?:position_|translation_|pos_)?(?P<axis>[xyz])"
    rf"|(?:(?:{_ROTATION}|quaternion|quat)_q?|q_?)(?P<component>[xyzw])"
    rf"|(?:{_ROTATION}_)?(?:euler_|rpy_)?(?P<angle>roll|pitch|yaw)"
    rf"|(?:{_ROTATION}_?)?(?:(?:matrix|mat)_?)?(?:[rm]_?)?(?<!\d)(?P<element>[0-3]_?[0-3]))"
)
_MATRIX_MARKER = re.compile(rf"_(?:{_ROTATION}|matrix|mat|r|m)_?\d_?\d$")
_JAW_COLUMN = re.compile(
    r"(?P<arm>.+?)(?:_state)?_(?:jaw|gripper)(?:_measured_js|_current)?(?:_jaw|_gripper)?"
    r"(?:_position|_pos|_angle)?(?:_0)?"
)
_FRAME_ID_COLUMN = re.compile(r"(?P<arm>.+?)(?:_measured_cp)?(?:_header)?_frame_id")
# `SUJ/PSM1` is the arm's set-up joint, and not the arm in a namespace.
_NAMESPACE = re.compile(r"^.+(?<!suj)_(?=psm\d+$)")
# Instruments that are named by their side or their role, as in some Open-H datasets.
_UNNUMBERED_ARM = re.compile(r"(left|right)(_arm|_psm)?|psm_[a-z]+")

_ArmFields = Mapping[str, Sequence[int]]  # The column indices of each field.


@dataclass(frozen=True)
class ArmColumns:
    """The column indices of one arm. `orientation` is in one of `ORIENTATION_FORMS`."""

    name: str
    position: tuple[int, ...]
    orientation: tuple[int, ...]
    jaw: int | None
    frame_id: int | None = None

    @property
    def inputs(self) -> tuple[str, ...]:
        return (self.name,) if self.jaw is None else (self.name, get_jaw_input(self.name))

    @property
    def euler_angles(self) -> tuple[int, ...]:
        return self.orientation if len(self.orientation) == len(EULER_FIELDS) else ()


def parse_column_name(name: str) -> tuple[str, str] | None:
    """Return (arm, field) for a snake_case column name, or None if it is not kinematics."""
    match = _POSE_COLUMN.fullmatch(name)
    if match and not match["element"]:
        field = match["axis"] or match["angle"] or f"q{match['component']}"
    elif match and _MATRIX_MARKER.search(name):
        field = "r" + match["element"].replace("_", "")
    elif match := _JAW_COLUMN.fullmatch(name):
        field = "jaw"
    elif match := _FRAME_ID_COLUMN.fullmatch(name):
        field = "frame_id"
    else:
        return None
    return _NAMESPACE.sub("", match["arm"]), field


def parse_column_names(names: Sequence[str]) -> dict[int, tuple[str, str]]:
    """Return (arm, field) by index, for the columns that are kinematics."""
    # A PSM's first joints are named yaw, pitch, insertion and roll. Those are no Euler angles.
    joints = {
        (index + distance, name.removesuffix("insertion") + angle)
        for index, name in enumerate(names)
        if name.endswith("_insertion")
        for distance in (-2, -1, 1, 2)
        for angle in EULER_FIELDS
    }
    return {
        index: parsed
        for index, name in enumerate(names)
        if (index, name) not in joints and (parsed := parse_column_name(name))
    }


def is_instrument(arm: str) -> bool:
    """Return whether the snake_case name `arm` is one that can be selected without `--arms`."""
    return bool(select_arms([arm], ()) or _UNNUMBERED_ARM.fullmatch(arm))


def _group_columns(names: Sequence[str]) -> Mapping[str, _ArmFields]:
    fields_by_arm: dict[str, dict[str, list[int]]] = {}
    for column, (arm, field) in parse_column_names(names).items():
        fields_by_arm.setdefault(arm, {}).setdefault(field, []).append(column)
    return fields_by_arm


def _find_orientation_form(fields: _ArmFields) -> tuple[str, ...]:
    return next((form for form in ORIENTATION_FORMS if set(form) <= fields.keys()), ())


def list_arms_with_poses(names: Sequence[str]) -> list[str]:
    """Return the arms that have a position and an orientation, unlike `force` in `force_x`."""
    groups = _group_columns(names).items()
    return [arm for arm, fields in groups if "x" in fields and _find_orientation_form(fields)]


def list_other_columns(names: Sequence[str]) -> list[str]:
    """Return the columns that are not an arm's."""
    arms = list_arms_with_poses(names)
    arm_columns = {index for index, (arm, _) in parse_column_names(names).items() if arm in arms}
    return [name for index, name in enumerate(names) if name and index not in arm_columns]


def select_column_arms(names: Sequence[str], requested_arms: Sequence[str]) -> list[str]:
    """Return the requested arms, or by default the PSMs, or without any the other instruments."""
    available_arms = [arm for arm, fields in _group_columns(names).items() if "x" in fields]
    if (selected := select_arms(available_arms, requested_arms)) or requested_arms:
        return selected
    return sorted(arm.upper() for arm in list_arms_with_poses(names) if is_instrument(arm))


def find_arm_columns(
    names: Sequence[str],
    requested_arms: Sequence[str],
    source: object,
    other_used_columns: Collection[int],
) -> tuple[tuple[ArmColumns, ...], list[str]]:
    """Return the selected arms' columns, and warnings about unused kinematics columns."""
    fields_by_arm = _group_columns(names)
    arms = tuple(
        _build_arm_columns(arm, fields_by_arm[arm.lower()], names, source)
        for arm in select_column_arms(names, requested_arms)
    )
    used = {c for arm in arms for c in (*arm.position, *arm.orientation, arm.jaw, arm.frame_id)}
    unused = [
        name
        for column, name in enumerate(names)
        if name
        and column not in used
        and column not in other_used_columns
        and (
            not (arms or other_used_columns)
            or parse_column_name(name)
            or re.search("psm|jaw", name)
        )
    ]
    listing = format_truncated_list(unused, 8)
    warning = f"columns of {source} not used as an arm's pose or jaw: {listing} (see --arms)"
    return arms, [warning] if unused else []


def _build_arm_columns(
    arm: str, fields: _ArmFields, names: Sequence[str], source: object
) -> ArmColumns:
    form = _find_orientation_form(fields) or max(
        ORIENTATION_FORMS, key=lambda form: len(fields.keys() & form)
    )
    if missing := [field for field in (*POSITION_FIELDS, *form) if field not in fields]:
        listing = format_truncated_list([name for name in names if arm.lower() in name], 16)
        raise InputError(
            f"{source}: has no column {arm}_{missing[0]}, only {listing}. A pose is {arm}_x, _y "
            "and _z with a quaternion (_qx, _qy, _qz, _qw), a rotation matrix (_r11, _r12 … _r33) "
            "or angles about the fixed axes X, Y and Z (_roll, _pitch, _yaw); other names do not "
            "state the convention"
        )
    for field in (*POSITION_FIELDS, *form, "jaw", "frame_id"):
        if len(fields.get(field, ())) > 1:
            raise InputError(f"{source}: has two columns for {arm}_{field}")
    position, orientation = (tuple(fields[f][0] for f in part) for part in (POSITION_FIELDS, form))
    jaw, frame_id = (fields[f][0] if f in fields else None for f in ("jaw", "frame_id"))
    return ArmColumns(arm, position, orientation, jaw, frame_id)
