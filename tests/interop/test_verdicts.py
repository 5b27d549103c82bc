"""From other tools' files to a verdict."""

from itertools import permutations

import numpy as np
import pytest

import vbdecide as vb

UPPER = vb.losses.Quantile(0.95)
LONE = {"variables": ["theta"], "elements": {"theta": {(1,), (2,)}}}


@pytest.mark.parametrize(("of", "level"), [("theta[1]", 0.5), ("tau", 0.95)])
def test_four_tools_nuts_runs_do_not_condemn_one_another(shared, of, level):
    folder = shared / "fits/eight_schools"
    runs = [vb.read(sorted(folder.glob("sample_?.csv")))]
    runs += [vb.read(folder / f"{tool}_nuts.nc", index_base=1) for tool in ("pymc", "pymc6", "nutpie")]
    decision = vb.Decision(vb.losses.Quantile(level), of=of)
    for one, other in permutations(runs, 2):
        assert vb.evaluate(one, decision, other, rng=0).verdict != "affected"


@pytest.mark.parametrize("options", [{}, LONE])
def test_an_index_never_pairs_different_elements(fixtures, every_file_is_large, options):
    stan = vb.read(fixtures / "sample_1.csv", **options)
    with pytest.raises(vb.InputError, match="ambiguous"):
        vb.evaluate(vb.read(fixtures / "pymc6_advi.nc"), vb.Decision(UPPER, "theta[1]"), stan)


@pytest.mark.parametrize(("fit_options", "reference_options"), [(LONE, {}), ({}, LONE), (LONE, LONE)])
def test_lone_elements_give_the_whole_files_regret(fixtures, every_file_is_large, fit_options, reference_options):
    def regret(fit, reference):
        return vb.evaluate(fit, vb.Decision(UPPER, of="theta[1] - theta[2]"), reference, rng=0).regret.value

    paths = fixtures / "meanfield.csv", fixtures / "sample_1.csv"
    parts = vb.read(paths[0], **fit_options), vb.read(paths[1], **reference_options)
    assert regret(*parts) == pytest.approx(regret(*paths))


@pytest.mark.parametrize(("shift", "verdict"), [(0.6, "affected"), (0.0, "undetermined")])
def test_a_stan_files_own_densities_show_harm_but_never_safety(read_text, shift, verdict):
    z = np.random.default_rng(0).normal(size=4000)
    rows = "".join(f"0,{-((1.1 * x + shift) ** 2) / 2},{-(x**2) / 2},{1.1 * x + shift}\n" for x in z)
    fit = read_text(f"lp__,log_p__,log_g__,mu\n0,0,0,{shift}\n{rows}")
    assert vb.evaluate(fit, vb.Decision("squared", of="mu"), rng=0).verdict == verdict


@pytest.mark.parametrize("names", [("meanfield", "fullrank"), ("meanfield", "sample_1"), ("pathfinder", "laplace")])
def test_separate_fits_are_not_pooled_as_chains(shared, names):
    with pytest.raises(vb.InputError, match=r"separate fits|chains of one fit"):
        vb.read([shared / f"fits/mesquite/{name}.csv" for name in names])


def test_a_reference_of_another_model_is_refused():
    x = np.random.default_rng(0).normal(size=(1000, 4))
    fit, reference = {"sigma": x[:, 0], "beta": x[:, 1:]}, {"sigma": x[:, 0], "beta": x[:, 2:]}
    with pytest.raises(vb.InputError, match="same model"):
        vb.evaluate(fit, vb.Decision(UPPER, "sigma"), reference)
