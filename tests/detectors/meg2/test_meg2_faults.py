import numpy as np
import pytest

from ringserve.batch import UNLIMITED, InvalidArgumentError, UsageError, merge
from ringserve.detectors.meg2.faults import Faults, coarsened
from ringserve.detectors.meg2.samples import quantiles, take
from ringserve.detectors.meg2.signature import SIGNATURE
from ringserve.detectors.meg2.simulation import Response, Settings, simulate
from ringserve.detectors.meg2.transformer.calibrate import command
from ringserve.detectors.meg2.transformer.calibrate.measure import measure_z_resolution
from ringserve.export.expected import with_manifest
from ringserve.runtime import load

NOMINAL = 300


def inputs(samples):
    return {name: samples[name] for name in SIGNATURE.arrays}


def kept_and_rejected(mask, samples):
    is_signal = samples["label"] > 0
    return mask[is_signal].mean(), 1 - mask[~is_signal].mean()


@pytest.fixture(scope="module")
def model():
    return load("meg2")


@pytest.fixture(scope="module")
def nominal():
    return simulate(NOMINAL, 7)


@pytest.fixture(scope="module")
def coarse(nominal):
    return coarsened(nominal, 100, 200)


def test_dead_wires_give_no_hit_and_are_the_same_for_any_seed():
    settings = Settings(faults=Faults(dead_wires=0.25))
    seen = [set(simulate(30, seed, settings)["hits"][:, 0]) for seed in (1, 2)]
    assert len(seen[0] | seen[1]) == pytest.approx(0.75 * 9 * 128, rel=0.04)


def test_time_offsets_move_every_hit_of_a_wire_alike():
    sound = simulate(10, 1)
    late = simulate(10, 1, Settings(faults=Faults(time_offset=8, wire_time_spread=3)))
    np.testing.assert_array_equal(late["cluster"], sound["cluster"])
    np.testing.assert_array_equal(late["hits"][:, :2], sound["hits"][:, :2])
    delay, wire = (late["hits"] - sound["hits"])[:, 2], sound["hits"][:, 0].astype(int)
    by_wire = np.zeros(1728)
    by_wire[wire] = delay
    np.testing.assert_allclose(delay, by_wire[wire], atol=1e-4)
    assert (delay.mean(), delay.std()) == pytest.approx((8, 3), abs=0.3)


@pytest.mark.parametrize("wrong", [{"dead_wires": 20}, {"time_offset": np.nan}])
def test_impossible_faults_are_named(wrong):
    with pytest.raises(UsageError, match=next(iter(wrong))):
        Faults(**wrong)


def test_the_z_resolution_is_measured_from_labelled_hits(coarse):
    for samples, true in ((coarse, 200), (simulate(60, 1, Settings(0, Response(0, 1, 60))), 60)):
        value, error = measure_z_resolution(samples)
        assert abs(value - true) < 3 * error < 0.12 * true


def test_the_shipped_model_copes_with_a_faulty_chamber(client, nominal, coarse):
    def figures(samples, **more):
        reply = client.filter_hits("meg2", **inputs(samples), **more)
        return np.array(kept_and_rejected(reply.mask, samples))

    worn = Faults(0.15, 10, 3).chamber(1728).record(np.random.default_rng(0), nominal)
    assert all(figures(nominal) > (0.98, 0.978))
    assert all(figures(worn) > (0.98, 0.96))
    assert all(figures(coarse) > (0.95, 0.95))
    assert all(figures(coarse, conditions={"z_resolution": 200}) > (0.975, 0.92))


def test_samples_with_different_conditions_share_a_batch(model, coarse):
    sample = inputs(take(coarse, np.arange(4)))
    stated = [None, *({"z_resolution": value} for value in (50, 100, 170, 200, 300))]
    batches = [model.admit(sample | {"conditions": each}, UNLIMITED) for each in stated]
    alone = [model.run_batch(batch)["mask"] for batch in batches]
    np.testing.assert_array_equal(model.run_batch(merge(batches))["mask"], np.concatenate(alone))
    kept = [mask.sum() for mask in alone]
    assert kept[1] == kept[2] < kept[0] < kept[3] < kept[4] < kept[5]


@pytest.mark.parametrize("value", [0.2, 20, 2000])
def test_a_z_resolution_that_the_bundle_cannot_follow_is_refused(model, nominal, value):
    with pytest.raises(InvalidArgumentError, match=r"from 25\.0 to 300\.0 mm"):
        model.run(**inputs(nominal), conditions={"z_resolution": value})


def test_calibration_resets_the_thresholds_of_a_format_1_bundle(first_models, coarse):
    old = load(first_models / "meg2")
    learn, judge = (take(coarse, half) for half in np.split(np.arange(NOMINAL), 2))
    with pytest.raises(InvalidArgumentError, match="it has none"):
        old.run(**inputs(judge), conditions={"z_resolution": 200})
    fitted = command.calibrate(command.Settings(), old, learn).manifest

    new = with_manifest(old, settings=fitted.settings)
    before, after = (model.run(**inputs(judge)) for model in (old, new))
    np.testing.assert_array_equal(after["probabilities"], before["probabilities"])
    assert kept_and_rejected(before["mask"], judge)[0] < 0.87
    assert kept_and_rejected(after["mask"], judge)[0] == pytest.approx(0.98, abs=0.012)
    assert (old.bundle_format, new.bundle_format) == (1, 2)
    assert new.signature.conditions[0].high == pytest.approx(3 * 200, rel=0.07)


def test_calibration_follows_weights_and_needs_enough_signal(model, nominal):
    samples = take(nominal, np.arange(30))
    wrong = (np.arange(len(samples["label"])) % 50 == 0) & (samples["label"] == 0)
    spoilt = samples | {"label": samples["label"] + wrong, "weight": 2.0 * ~wrong}
    clean, weighted = (command.calibrate(command.Settings(), model, s) for s in (samples, spoilt))
    cuts = [each.manifest.settings["thresholds"]["probabilities"] for each in (clean, weighted)]
    assert cuts[0] == cuts[1]
    assert weighted.constants[0].value == pytest.approx(98, abs=0.5)
    with pytest.raises(UsageError, match="give more samples"):
        command.calibrate(command.Settings(), model, take(samples, np.arange(5)))


def test_quantiles_take_negative_weights():
    values, weights = np.float32([4, 3, 2.5, 2.5, 2, 1]), np.float32([1, 1, -0.5, 0.5, 1, 1])
    assert quantiles(values, weights, [0.25, 0.5, 0.75, 1]).tolist() == [4, 3, 2, 1]
