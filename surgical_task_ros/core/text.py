"""Names as Unicode text. Python holds each byte of a file name that is not UTF-8 as a surrogate."""

import re
import unicodedata
from typing import Any

_UNDECODABLE_BYTE = re.compile("[\udc80-\udcff]")
_ESCAPED_BYTE = re.compile("%([89A-F][0-9A-F])")


def escape_undecodable(text: str) -> str:
    """Write each undecodable byte as in a URL: Latin-1 `café` becomes `caf%E9`."""
    return _UNDECODABLE_BYTE.sub(lambda match: f"%{ord(match[0]) & 0xFF:02X}", text)


def unescape_undecodable(text: str) -> str:
    """Invert `escape_undecodable`."""
    return _ESCAPED_BYTE.sub(lambda match: chr(0xDC00 + int(match[1], 16)), text)


def normalize_punctuation(text: str) -> str:
    """Return `text` with ASCII hyphens and apostrophes, and without invisible format characters."""
    replacements = {"Cf": "", "Pd": "-", "Pi": "'", "Pf": "'"}  # By Unicode category.
    return "".join(replacements.get(unicodedata.category(char), char) for char in text)


def escape_nested_strings(value: Any) -> Any:
    """Apply `escape_undecodable` to every key and string in a JSON value."""
    if isinstance(value, dict):
        return {escape_nested_strings(k): escape_nested_strings(v) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [escape_nested_strings(item) for item in value]
    return escape_undecodable(value) if isinstance(value, str) else value
