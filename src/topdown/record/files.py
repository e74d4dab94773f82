"""Atomic writes, and checkpoints: named arrays with JSON metadata in one safetensors file."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from secrets import token_hex
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from topdown.record.errors import InputError

Array = NDArray[Any]
FORMAT_VERSION = 1  # of checkpoints


class MissingFileError(InputError, FileNotFoundError):
    """A file that the user named does not exist."""


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f"{path.name}.{token_hex(4)}.partial")
    try:
        yield temporary_path
        temporary_path.replace(path)
    except OSError as error:  # the error for a full disk names no file
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None
    finally:
        temporary_path.unlink(missing_ok=True)


def check_format(format_version: object, path: Path) -> None:
    if format_version != FORMAT_VERSION:
        raise InputError(
            f"{path} has format {format_version}, and this release reads format "
            f"{FORMAT_VERSION}. If topdown wrote the file, upgrade topdown."
        )


class Checkpoint(NamedTuple):
    arrays: dict[str, Array]
    metadata: dict[str, Any]

    def to_float16(self) -> Checkpoint:
        """Return a copy with float32 arrays as float16, for models too large to commit."""
        arrays = {
            name: array.astype(np.float16) if array.dtype == np.float32 else array
            for name, array in self.arrays.items()
        }
        return Checkpoint(arrays, self.metadata)

    def write(self, path: str | PathLike[str]) -> None:
        arrays = {
            name: np.array(array, order="C", copy=None) for name, array in self.arrays.items()
        }
        header = {"topdown": json.dumps({"format": FORMAT_VERSION, **self.metadata})}
        with atomic_write(Path(path)) as temporary_path:
            temporary_path.touch()
            mode = temporary_path.stat().st_mode  # `save_file` ignores the umask
            try:
                save_file(arrays, temporary_path, header)  # `save` would copy all arrays twice
            except SafetensorError as error:
                raise OSError(str(error)) from None
            temporary_path.chmod(mode)

    @classmethod
    def read(cls, path: str | PathLike[str]) -> Checkpoint:
        path = Path(path)
        path.open("rb").close()  # raises the usual errors, and shows the read to `data_files`
        with safe_open(path, framework="numpy") as file:
            header = file.metadata() or {}
            metadata = json.loads(header.get("topdown", "{}"))
            check_format(metadata.pop("format", None), path)
            names = file.keys()
            return cls({name: file.get_tensor(name) for name in names}, metadata)


def read_checkpoint(path: str | PathLike[str]) -> Checkpoint:
    """Read a file that the user named, and raise `InputError` if it is unreadable or corrupt."""
    if not isinstance(path, str | PathLike):
        raise InputError(f"path must be a str or a Path, not {type(path).__name__}.")
    try:
        return Checkpoint.read(path)
    except FileNotFoundError:
        raise MissingFileError(f"{path} does not exist.") from None
    except IsADirectoryError:
        raise InputError(f"{path} is a directory: name a .safetensors file.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None
    except (SafetensorError, json.JSONDecodeError) as error:
        raise InputError(f"{path} is damaged, or not a safetensors file ({error}).") from None
