"""Frame numbers from the names of an image sequence's files."""

import re
from collections.abc import Sequence
from decimal import Decimal
from itertools import accumulate, pairwise
from operator import itemgetter
from statistics import median_low

_NUMBER = re.compile(r"\d+")
_DATE_TIME = re.compile(r"(?<!\d)(?:20\d\d(?:\D?\d\d){5}|\d\d[-:.]\d\d[-:.]\d\d)")
# Unix seconds and nanoseconds, a decimal number, or an integer that is too large for a counter.
_TIMESTAMP = re.compile(r"(\d{10})[-_](\d{1,9})(?!\d)|\d+\.\d+|[1-9]\d{8,}")
_MIN_UNIX_TIME_S = 10**9
_MIN_GAP_PERIODS = Decimal("1.75")  # A shorter step between timestamps is jitter.


def number_frames(stems: Sequence[str]) -> Sequence[int]:
    """Return a frame number for each of `stems`, which must all contain a digit.

    It is the number that varies most, the last of equals. Timestamps are numbered from 0 instead.
    """
    columns = zip(*(_NUMBER.findall(stem)[::-1] for stem in stems), strict=False)
    fields = [list(map(int, column)) for column in columns]
    (unique_count, is_counter), numbers = max(
        ((_score_field(field), field) for field in fields), key=itemgetter(0)
    )
    if is_counter and unique_count == len(stems):
        return numbers
    date_times = {tuple(_DATE_TIME.findall(stem)) for stem in stems}
    if len(date_times) > 1 and all(date_times):
        keys = [tuple(map(int, _NUMBER.findall(stem))) for stem in stems]
        ranks = {key: rank for rank, key in enumerate(sorted(set(keys)))}
        return [ranks[key] for key in keys]
    times = _parse_timestamps(stems)
    return _number_timestamps(times) if len(set(times)) >= max(2, unique_count) else numbers


def _score_field(numbers: Sequence[int]) -> tuple[int, bool]:
    """Return the count of distinct `numbers`, and whether most of them are consecutive."""
    unique = set(numbers)
    return len(unique), 2 * sum(number + 1 in unique for number in unique) >= len(unique)


def _parse_timestamps(stems: Sequence[str]) -> list[Decimal]:
    """Return the timestamp in each of `stems`, in any unit, or nothing if one has none."""
    matches = [match for stem in stems if (match := _TIMESTAMP.search(stem))]
    if len(matches) < len(stems):
        return []
    digit_count = max(
        len(match[2] or "") for match in matches
    )  # Nanoseconds may lack leading zeros.
    times = [
        Decimal(f"{match[1]}.{match[2].zfill(digit_count)}" if match[1] else match[0])
        for match in matches
    ]
    is_prefix = int(min(times)) == int(max(times)) < _MIN_UNIX_TIME_S  # As in `camera1.0025`.
    return [] if is_prefix else times


def _number_timestamps(times: Sequence[Decimal]) -> list[int]:
    """Return consecutive numbers in the order of `times`, omitting those of dropped frames."""
    ordered = sorted(set(times))
    steps = [later - earlier for earlier, later in pairwise(ordered)]
    period = median_low(steps)
    counts = (round(step / period) if step >= _MIN_GAP_PERIODS * period else 1 for step in steps)
    numbers = dict(zip(ordered, accumulate(counts, initial=0), strict=True))
    return [numbers[time] for time in times]
