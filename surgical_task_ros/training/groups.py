"""Groups of correlated recordings, which are held out together: by surgeon or by recording."""

from collections.abc import Sequence

from surgical_task_ros.core.errors import InputError
from surgical_task_ros.features.table import FeatureTable

SURGEON, RECORDING = "surgeon", "recording"


def select_split(scored_tables: Sequence[FeatureTable], split: str = "") -> str:
    """Validate `split`, or return the default if it is empty.

    The default is `SURGEON` if most of `scored_tables` name one, and they name at least two.
    """
    if split not in ("", SURGEON, RECORDING):
        raise InputError(f"split {split!r}: must be {SURGEON} or {RECORDING}")
    surgeons = [table.surgeon.casefold() for table in scored_tables if table.surgeon]
    has_multiple = len(set(surgeons)) > 1
    if split == SURGEON and not has_multiple:
        raise InputError(
            "a split by surgeon needs labeled recordings of two surgeons, named in recordings.csv"
        )
    is_majority = 2 * len(surgeons) > len(scored_tables)
    return split or (SURGEON if has_multiple and is_majority else RECORDING)


def assign_groups(tables: Sequence[FeatureTable], split: str) -> list[str]:
    """Return each table's group name. By surgeon, it is empty for a table that names none."""
    if split == RECORDING:
        return [table.name for table in tables]
    spellings: dict[str, str] = {}  # Otherwise "ana" would be trained on while "Ana" is held out.
    return [spellings.setdefault(table.surgeon.casefold(), table.surgeon) for table in tables]


def assign_training_groups(tables: Sequence[FeatureTable]) -> list[str]:
    """Return each table's group for validation within training: its surgeon, or else its name."""
    groups = assign_groups(tables, select_split([table for table in tables if table.labels]))
    return [group or table.name for group, table in zip(groups, tables, strict=True)]
