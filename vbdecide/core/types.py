"""Type aliases shared by every layer."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Values: TypeAlias = Mapping[str, Array]
Seed: TypeAlias = int | np.random.Generator | np.random.SeedSequence | None
