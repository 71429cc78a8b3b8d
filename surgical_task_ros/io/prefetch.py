"""Read-ahead on a background thread, so that decoding overlaps with processing."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

Item = TypeVar("Item")

_MAX_BATCH_SIZE = 2048


def prefetch(
    items: Iterator[Item], is_image: Callable[[Item], bool], images_per_batch: int
) -> Iterator[Item]:
    """Yield `items` unchanged, while a thread reads the next batch."""

    def read_batch() -> list[Item]:
        batch, image_count = [], 0
        for item in islice(items, _MAX_BATCH_SIZE):
            batch.append(item)
            image_count += is_image(item)
            if image_count == images_per_batch:
                break
        return batch

    with ThreadPoolExecutor(1) as executor:
        next_batch = executor.submit(read_batch)
        while batch := next_batch.result():
            next_batch = executor.submit(read_batch)
            yield from batch
