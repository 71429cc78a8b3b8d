"""Reading of a long text file in chunks of lines."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

# The first chunk is small, since many callers need only the first samples.
_FIRST_LINE_COUNT, _MAX_LINE_COUNT = 64, 1024


def iter_line_chunks(path: Path, skipped_line_count: int = 0) -> Iterator[tuple[range, list[str]]]:
    """Yield (line numbers, lines). A byte that is not UTF-8 becomes U+FFFD."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        remaining_lines = islice(file, skipped_line_count, None)
        start, line_count = skipped_line_count + 1, _FIRST_LINE_COUNT
        while lines := list(islice(remaining_lines, line_count)):
            yield range(start, start + len(lines)), lines
            start, line_count = start + len(lines), min(4 * line_count, _MAX_LINE_COUNT)
