"""`explain`, which imports PyTorch's compiler only when it is called."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def explain(model: Callable[..., Any], /, *inputs: Any, **keywords: Any) -> Any:
    """Prints what `backend="hipdnn"` fuses in a model, what it leaves and why, and their times.

    It compiles the model and calls it twice, with a backward pass if the results require grad.
    Returns the same facts, as `ours`, `pytorchs` and `left`.
    """
    from ._compile.explanation import explanation_of

    explanation = explanation_of(model, inputs, keywords)
    explanation.print()
    return explanation
