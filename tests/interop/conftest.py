from pathlib import Path

import pytest

import vbdecide as vb


@pytest.fixture(scope="session")
def fixtures():
    return Path(__file__).parent / "fixtures"


@pytest.fixture
def read_text(tmp_path):
    """Save text exactly as given and read it."""

    def read(text, **options):
        path = tmp_path / "draws.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return vb.read(path, **options)

    return read


@pytest.fixture
def every_file_is_large(monkeypatch):
    monkeypatch.setattr("vbdecide.interop.files.read.LARGE_BYTES", 0)
