"""The rules with one apical reading, on synthetic fields whose subspace is known."""

import pytest
import torch
from torch.testing import assert_close

from topdown.feedback.config import FeedbackConfig
from topdown.feedback.rules import RULES
from topdown.feedback.training import run_epochs
from topdown.training.seeding import seed_rng

WIDTH = 64
OBSERVATION_COUNT = 2048
SINGLE_READING_RULES = ["subspace", "lateral", "interneuron", "calibrated_interneuron"]


@pytest.fixture(autouse=True)
def seed_torch():
    with seed_rng(0):
        yield


def read_field(projection, noise=0.0):
    """Return the readings of random missions, without a teaching signal."""
    missions = torch.rand(OBSERVATION_COUNT, len(projection))
    field = missions @ projection
    apical = field + noise * field.square().mean().sqrt() * torch.randn_like(field)
    return {"apical": apical, "mission": missions}


@pytest.mark.parametrize("rank", [1, 8, 32, 56, WIDTH])
def test_subspace_removes_the_field_and_that_share_of_a_random_signal(rank):
    projection = torch.linalg.qr(torch.randn(WIDTH, rank)).Q.T  # orthonormal rows
    rule = RULES["subspace"]()
    rule.fit(read_field(projection))
    teaching = torch.randn(OBSERVATION_COUNT, WIDTH)
    signal = rule.signal({"apical": read_field(projection)["apical"] + teaching})
    if rank == WIDTH:  # without a spare dimension, the field cannot be told from noise
        assert rule.basis.shape[1] < rank
        return
    assert_close(signal, teaching - teaching @ projection.T @ projection, atol=1e-4, rtol=0)
    assert signal.var() / teaching.var() == pytest.approx(1 - rank / WIDTH, abs=0.01)


def test_subspace_finds_the_rank_under_noise():
    rule = RULES["subspace"]()
    rule.fit(read_field(torch.randn(8, WIDTH), noise=0.1))
    assert rule.basis.shape == (WIDTH, 8)


def test_lateral_weights_approach_least_squares_on_the_other_neurons():
    projection = torch.randn(4, WIDTH)
    rule = RULES["lateral"]()
    for _ in range(3):
        rule.fit(read_field(projection, noise=0.1))
    apical = read_field(projection, noise=0.1)["apical"]
    # The residual variance of one variable given all others is 1 / its entry of the precision.
    optimal_variance = (1 / apical.T.cov().inverse().diag()).mean()
    assert rule.signal({"apical": apical}).var() / optimal_variance == pytest.approx(1, abs=0.1)
    teaching = torch.randn(OBSERVATION_COUNT, WIDTH)
    passed = rule.signal({"apical": apical + teaching}) - rule.signal({"apical": apical})
    assert torch.cosine_similarity(passed.flatten(), teaching.flatten(), dim=0) > 0.95


def test_interneuron_learns_the_projection_from_the_mixed_signal():
    projection = torch.randn(4, WIDTH)
    rule = RULES["interneuron"]()
    for _ in range(1000):
        missions = torch.rand(64, 4)
        readings = {
            "apical": missions @ projection + 0.01 * torch.randn(64, WIDTH),
            "mission": missions,
        }
        rule.update_after_signal(readings, rule.signal(readings))
    assert_close(rule.weights, projection, atol=0.02, rtol=0)


def test_calibration_learns_the_projection_before_any_training_step():
    projection = torch.randn(4, WIDTH)
    rule = RULES["calibrated_interneuron"]()
    rule.fit(read_field(projection))
    assert_close(rule.weights, projection, atol=1e-3, rtol=0)


@pytest.mark.parametrize("rule", SINGLE_READING_RULES)
def test_rule_reads_the_pathway_once_and_evaluation_does_not_change_it(rule):
    assert not {"onset", "previous"} & set(RULES[rule].reads)
    splits = {"train_episodes": 50, "validation_episodes": 10, "rollout_episodes": 2}
    config = FeedbackConfig(
        level="BabyAI-PickupLoc-v0", splits=splits, rule=rule, seed=1, width=32, epochs=3
    )
    final_losses = [
        list(run_epochs(config.replace(measure_every=interval)))[-1]["cross_entropy"]
        for interval in (1, 3)
    ]
    assert final_losses[0] == final_losses[1]
