"""Writes the files of a command: all of them whole, or none, and never over an input."""

from __future__ import annotations

import contextlib
import io
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

from .._errors import InvalidGraphError


class Output(NamedTuple):
    label: str  # What a message calls it, such as "--svg".
    path: Path
    suffix: str = ""  # If its format has one, the name must end in that or in none.


def check_outputs(outputs: Sequence[Output], inputs: Iterable[Path]) -> None:
    """Refuses an output that would destroy another file, or be mislabelled."""
    taken = {_identity(path): f"the input {path}" for path in inputs} if outputs else {}
    for label, path, suffix in outputs:
        if path.exists() and not path.is_file():  # A pipe or a device holds nothing to lose.
            continue
        if other := taken.get(_identity(path)):
            raise InvalidGraphError(f"{label} {path} would overwrite {other}: choose another name")
        taken[_identity(path)] = f"{label} {path}"
        # The mode is looked at too, since root has access to every file.
        if path.exists() and not (os.access(path, os.W_OK) and path.stat().st_mode & 0o222):
            raise InvalidGraphError(f"{label} {path} is read-only")
        if suffix and path.suffix.lower() not in (suffix, ""):
            raise InvalidGraphError(f"{label} writes {suffix}, so {path} would be mislabelled")


@contextlib.contextmanager
def output_files(outputs: Sequence[Output], inputs: Iterable[Path]) -> Iterator[list[BinaryIO]]:
    """A file for each output. They take their places only once all of them are whole."""
    check_outputs(outputs, inputs)
    with contextlib.ExitStack() as stack:
        drafts = [stack.enter_context(contextlib.closing(_Draft(x.path))) for x in outputs]
        buffers = [io.BytesIO() for _ in drafts]
        yield list(buffers)
        for draft, buffer in zip(drafts, buffers, strict=True):
            draft.write(buffer.getbuffer())
        for draft in drafts:
            draft.publish()


def _identity(path: Path) -> object:
    """Equal for all the names of one file, through symbolic and hard links."""
    try:
        status = path.stat()
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


class _Draft:
    """A hidden file that replaces `path`. A pipe, a device or standard output is written itself."""

    def __init__(self, path: Path) -> None:
        self._path, self._target = path, Path(os.path.realpath(path))
        is_stdout = _identity(path) == _identity(Path("/dev/stdout"))
        self._is_stream = is_stdout or (path.exists() and not path.is_file())
        self._draft = self._target.with_name(f".hipdnn-{secrets.token_hex(8)}")
        with self._named():
            self._file = path.open("ab") if self._is_stream else self._draft.open("xb")

    def write(self, contents: memoryview) -> None:
        with self._named(), self._file as file:
            if not self._is_stream and self._target.exists():
                shutil.copymode(self._target, self._draft)
            file.write(contents)
            file.flush()
            if not self._is_stream:
                os.fsync(file.fileno())

    def publish(self) -> None:
        if not self._is_stream:
            with self._named():
                self._draft.replace(self._target)

    def close(self) -> None:
        self._file.close()
        with contextlib.suppress(OSError):
            self._draft.unlink()

    @contextlib.contextmanager
    def _named(self) -> Iterator[None]:
        """Makes a failure name the output, and not its draft."""
        try:
            yield
        except OSError as error:
            error.filename = str(self._path)
            raise
