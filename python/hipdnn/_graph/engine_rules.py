"""Writes the file of rules that HIPDNN_HEUR_CONFIG_PATH may name."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._errors import HipdnnError
from .._plans.trials import Trial
from ..ops import Operation, PointwiseAttributes
from ..ops.fields import Role


@dataclass(slots=True)
class AutotuneStorageConfig:
    """With a `file_path`, autotuning writes a rule for its winner there, beside the others."""

    file_path: str | os.PathLike[str] = ""
    delete_all_existing_file_content: bool = False


def write_rule(storage: AutotuneStorageConfig, nodes: Sequence[Operation], winner: Trial) -> None:
    """The rule is for the first node that is not pointwise. It replaces one for those inputs."""
    node = next((each for each in nodes if not isinstance(each, PointwiseAttributes)), nodes[0])
    order = [*node.schema.tensor_order, *(field.name for field in node.fields())]
    inputs = sorted(node.ports(Role.INPUT), key=lambda port: order.index(port[0].name))
    pattern = {
        "op": node.schema.call,
        "tensors": [{"dim": tensor.dim, "stride": tensor.stride} for _, tensor in inputs],
    }
    notes = {"rank": winner.rank, "min_time_ms": winner.min_time_ms}
    rule = pattern | {"engine_name": winner.engine_name, "autotune_metadata": notes}

    path = Path(storage.file_path).resolve()
    try:
        contents: dict[str, Any] = {"engine_overrides": []}
        if path.exists() and not storage.delete_all_existing_file_content:
            contents = json.loads(path.read_text(encoding="utf-8"))
        others = [each for each in contents["engine_overrides"] if each | pattern != each]
        contents["engine_overrides"] = [rule, *others]
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            whole = Path(folder, path.name)
            whole.write_text(json.dumps(contents, indent=2), encoding="utf-8")
            whole.replace(path)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise HipdnnError(f"the rule is not written to {path}: {error!r}") from error
