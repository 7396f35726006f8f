"""Counts the attention calls that `enable()` meets."""

from __future__ import annotations

import dataclasses
from collections import Counter


@dataclasses.dataclass(slots=True)
class Tally:
    served: int = 0
    left: Counter[str] = dataclasses.field(default_factory=Counter)  # To PyTorch, by reason.
    is_enabled: bool = False

    def copy(self) -> Tally:
        return Tally(self.served, self.left.copy())


TALLY = Tally()  # Since the process began.
