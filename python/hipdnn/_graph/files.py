"""Tells the two graph formats apart."""

from __future__ import annotations

import codecs


def is_json(contents: object) -> bool:
    """Whether a graph file's contents are text, and so for the JSON reader to judge.

    A FlatBuffer begins with a small 32-bit offset, which has a zero byte. UTF-8 JSON has none.
    """
    if not isinstance(contents, bytes | bytearray | memoryview):
        return True
    start = bytes(contents[:4])
    return 0 not in start or start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
