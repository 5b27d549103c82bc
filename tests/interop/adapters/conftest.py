import pytest


@pytest.fixture
def without_compiling():
    """PyTensor's graphs are the same, and compiling them would take minutes on a fresh machine."""
    with pytest.importorskip("pytensor").config.change_flags(mode="FAST_COMPILE", cxx=""):
        yield
