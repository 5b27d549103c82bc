"""Files that earlier releases wrote. They are never written again: a new format version adds files."""

from pathlib import Path

import numpy as np
import pytest

import vbdecide as vb
from vbdecide.references.storage import VERSION

STORED = Path(__file__).parent / "stored"


def test_every_format_version_has_a_stored_file():
    assert all(any(STORED.glob(f"v{version}_*.npz")) for version in range(1, VERSION + 1))


def test_a_weighted_reference_of_version_1_opens_and_serves():
    def density(p):
        return 2 * np.log(p["rate"]) - p["rate"] - 0.5 * np.sum((p["x"] - [1, -2]) ** 2)

    model = vb.Model(density, {"rate": vb.positive(), "x": vb.real(2)}, coords={"x": ["a", "b"]})
    reference = vb.Reference.load(STORED / "v1_importance.npz", model)
    draws = reference.draws
    assert (reference.method, reference.diagnostics.failures, *draws.coords["x"]) == ("importance", (), ("a", "b"))
    assert draws.weights @ draws.matrix() == pytest.approx([3, 1, -2], abs=0.15)
    assert reference.log_evidence.value == pytest.approx(np.log(4 * np.pi), abs=0.05)
    assert reference.extend(2000, rng=0).diagnostics.effective_size > 1900


def test_chains_of_version_1_open_with_their_failures():
    reference = vb.Reference.load(STORED / "v1_chains.npz")
    draws = reference.draws
    assert np.array_equal(draws["theta"], np.arange(40).reshape(20, 2))
    assert (draws.chain_lengths, draws.index_base, draws.source.set_aside) == ((8, 12), 1, ("Warm-up.",))
    assert np.flatnonzero(draws.source.diverging).tolist() == [18, 19]
    assert "diverged" in reference.diagnostics.failures[0]


def test_version_2_keeps_what_the_source_states():
    reference = vb.Reference.load(STORED / "v2_chains.npz")
    source = reference.draws.source
    assert (source.approximate, source.resampled, source.in_chain_order) == (True, True, True)
    assert np.array_equal(source.log_density, -reference.draws["theta"][:, 0])
    assert not reference.diagnostics.curable
