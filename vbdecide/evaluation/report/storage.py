"""Results as versioned JSON that loads back."""

import json
import math
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

from vbdecide.core.errors import InputError
from vbdecide.core.estimate import Estimate
from vbdecide.core.runtime import replacing

FORMAT_VERSION = 2
# A shorter file is a placeholder, too small to hold draws.
_FEWEST_BYTES = 64
# The key by which each kind of saved result is known.
_KINDS = {"verdict": "Report", "comparison": "Comparison", "check": "Check"}
_NOT_FINITE = {"low": -math.inf, "high": math.inf, "value": math.nan, "tolerance": math.nan, "size": math.nan}


class Stored(ABC):
    """A result that can be saved and loaded."""

    _key: ClassVar[str]

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """Every field as plain dicts, lists, numbers and text, with ``format_version``."""

    @classmethod
    @abstractmethod
    def _rebuild(cls, data: Mapping[str, Any]) -> Self: ...

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """The inverse of :meth:`to_dict`."""
        if not isinstance(data, Mapping) or "format_version" not in data:
            raise InputError("This is not a saved result; pass what to_json, save or --json wrote.")
        if data["format_version"] not in range(1, FORMAT_VERSION + 1):
            raise InputError(f"The result has format {data['format_version']!r}; upgrade vbdecide to read it.")
        if cls._key not in data and (kinds := [kind for key, kind in _KINDS.items() if key in data]):
            raise InputError(f"This is a saved {kinds[0].lower()}; read it with vb.{kinds[0]}.")
        try:
            return cls._rebuild(data)
        except InputError:
            raise
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            raise InputError(f"The saved result is damaged ({error!r}); evaluate again.") from None

    def to_json(self) -> str:
        """:meth:`to_dict` as strict JSON, in which a number that is unknown or has no limit is null."""
        return json.dumps(plain(self.to_dict(), keep_infinite=False), allow_nan=False)

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """The inverse of :meth:`to_json`."""
        try:
            data = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise InputError(f"The result is not valid JSON ({error}); pass what to_json wrote.") from None
        return cls.from_dict(data)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write :meth:`to_json` to a file. An earlier result there is replaced, but draws or data are not."""
        if _holds_other_data(Path(path)):
            raise InputError(f"{path} holds something other than a saved result; choose another name, or delete it.")
        with replacing(path) as temporary:
            temporary.write_text(self.to_json())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read what :meth:`save` or ``--json`` wrote."""
        try:
            return cls.from_json(Path(path).read_bytes())
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}; check the path.") from None


def _holds_other_data(path: Path) -> bool:
    """Whether the file could be one of the user's inputs."""
    try:
        if not path.is_file() or path.stat().st_size < _FEWEST_BYTES:
            return False
        with path.open("rb") as file:
            start = file.read(_FEWEST_BYTES).lstrip()
    except OSError:
        # Writing will fail too, and say why.
        return False
    saved = re.match(rb'{\s*"(verdict|format_version)"', start)
    return not saved and (path.suffix.lower() != ".json" or start.startswith((b"{", b"[")))


def plain(value: Any, keep_infinite: bool = True) -> Any:
    """Nested values as dicts, lists, numbers and text, with None for NaN."""
    if isinstance(value, Mapping):
        return {str(key): plain(item, keep_infinite) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, keep_infinite) for item in value]
    if hasattr(value, "tolist"):
        return plain(value.tolist(), keep_infinite)
    if isinstance(value, float) and not math.isfinite(value):
        return value if keep_infinite and not math.isnan(value) else None
    return value if value is None or isinstance(value, str | int | float) else str(value)


def restored(fields: Mapping[str, Any], **rebuilt: Any) -> dict[str, Any]:
    """Stored fields, with the numbers that JSON wrote as null, and with those that were ``rebuilt`` into objects."""
    return {name: _NOT_FINITE.get(name) if value is None else value for name, value in fields.items()} | rebuilt


def as_estimate(fields: Mapping[str, Any]) -> Estimate:
    """A stored estimate."""
    return Estimate(**restored(fields))
