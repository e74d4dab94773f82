"""Training on a GPU matches training on the CPU. These tests are skipped without a GPU."""

from functools import partial

import pandas as pd
import pytest
import torch

from topdown.feedback.config import FeedbackConfig
from topdown.feedback.rules import RULES
from topdown.feedback.training import train_network
from topdown.guidance.config import ExpertConfig, ImitationConfig
from topdown.guidance.expert import train_expert
from topdown.guidance.training import train_imitation
from topdown.record.models import Models
from topdown.synthesis.config import GateCalibrationConfig, GatedLearnerConfig, GateEvaluationConfig
from topdown.synthesis.experiments import train_learner_and_gate
from topdown.synthesis.gates import GATES

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="CUDA is not available")

LEVEL = "BabyAI-GoToObj-v0"
SPLITS = {"train_episodes": 300, "validation_episodes": 30, "rollout_episodes": 30}
ARCHITECTURE = {"channels": 16, "mission": 8, "features": 32, "memory": 32}
DATASET = {"level": LEVEL, "splits": SPLITS, "expert": None}
GUIDE = ImitationConfig(kind="guide", data=DATASET, seed=1, epochs=2, architecture=ARCHITECTURE)
CALIBRATION = GateCalibrationConfig(
    twins=50, rounds=1, steps=5, learning_rate=0.01, price_range=(0.01, 0.1)
)


def train_guide(config):
    return Models.from_checkpoint(config, train_imitation(config))


def assert_devices_match(train, config, column, relative_tolerance=0.02):
    cpu_curve = pd.DataFrame(train(config.replace(device="cpu")).metadata["epochs"])
    gpu_curve = pd.DataFrame(train(config.replace(device="cuda")).metadata["epochs"])
    assert not gpu_curve.diverged.any()
    assert list(gpu_curve[column]) == pytest.approx(list(cpu_curve[column]), rel=relative_tolerance)


@pytest.mark.parametrize("rule", RULES)
def test_feedback_rule_matches_cpu(rule):
    config = FeedbackConfig(
        level=LEVEL,
        splits=SPLITS,
        rule=rule,
        seed=1,
        width=32,
        epochs=2,
        noise=0.1,
        recalled_actions=2,
        centred_inputs=True,
    )
    assert_devices_match(train_network, config, "cross_entropy")


@pytest.mark.parametrize("trunk", ["compact", "convolutional"])
@pytest.mark.parametrize("kind", ["alone", "guide", "guided", "gated"])
def test_imitation_matches_cpu(kind, trunk):
    guide = GUIDE.replace(architecture=ARCHITECTURE | {"trunk": trunk})
    has_guide = kind in ("guided", "gated")
    config = guide.replace(kind=kind, guide=guide if has_guide else None, gate_bias=1)
    models = train_guide(guide) if has_guide else Models()
    assert_devices_match(partial(train_imitation, models=models), config, "cross_entropy")


@pytest.mark.parametrize("gate_gradient", ["straight_through", "exact"])
def test_remedy_with_frozen_guide_matches_cpu(gate_gradient):
    config = GUIDE.replace(kind="gated", guide=GUIDE, guide_learning_rate=0, gate_bias=1)
    config = config.replace(gate_gradient=gate_gradient, unguided_weight=1, entropy_bonus=0.01)
    train = partial(train_imitation, models=train_guide(GUIDE))
    assert_devices_match(train, config, "cross_entropy")


def test_expert_matches_cpu():
    curriculum = [{"level": LEVEL, "epochs": 1, "step_limit": 24}]
    config = ExpertConfig(curriculum=curriculum, splits=SPLITS, architecture=ARCHITECTURE)
    # The tolerance is wide because PPO samples its actions.
    assert_devices_match(train_expert, config, "training_success", relative_tolerance=0.2)


@pytest.mark.parametrize("gate", GATES)
def test_gated_learner_matches_cpu(gate):
    def train(learner_config):
        calibration = CALIBRATION if gate == "evaluator" else None
        evaluation_config = GateEvaluationConfig(lesson=learner_config, practice=calibration)
        return train_learner_and_gate(evaluation_config, train_guide(GUIDE))

    config = GatedLearnerConfig(
        data=DATASET,
        guide=GUIDE,
        architecture=ARCHITECTURE,
        epochs=2,
        learning_rate=0.002,
        gate=gate,
        setting=0.5,
    )
    assert_devices_match(train, config, "loss")
