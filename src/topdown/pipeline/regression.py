"""Regression probes: a few steps of each learning rule, loss, gate and search, as one number.

Long training amplifies rounding, so no tolerance on its results could distinguish another CPU from
a changed rule. These runs are too short for that. The record stores their values, and
`topdown verify` recomputes them.
"""

from collections.abc import Iterator
from itertools import chain
from typing import get_args

import numpy as np
import pandas as pd

from topdown.envs.batch_env import get_observations
from topdown.envs.splits import Splits
from topdown.feedback.config import FeedbackConfig
from topdown.feedback.rules import RULES
from topdown.feedback.training import run_epochs
from topdown.guidance.config import (
    DatasetConfig,
    ExpertConfig,
    ExpertCurriculumStage,
    GuideMethod,
    ImitationConfig,
)
from topdown.guidance.demonstrations import load_demonstrations
from topdown.guidance.evaluation import evaluate_frames
from topdown.guidance.expert import train_expert
from topdown.guidance.models import load_policy
from topdown.guidance.training import train_imitation
from topdown.nn.batching import Batcher
from topdown.nn.encoders import Architecture
from topdown.record.jobs import Job
from topdown.record.models import Models
from topdown.record.parallel import limit_threads
from topdown.record.results import Check, Result
from topdown.subgoals.config import EvaluatorConfig, GeneratorConfig, SwampConfig
from topdown.subgoals.evaluation import EvaluationSplit
from topdown.subgoals.search import SearchConfig, SearchMethod, run_search
from topdown.subgoals.training import load_evaluator, load_generator, train_generator, train_models
from topdown.synthesis.config import GateCalibrationConfig, GatedLearnerConfig
from topdown.synthesis.gates import GATES, ValueGate
from topdown.synthesis.models import load_learner
from topdown.synthesis.training import train_gated_learner
from topdown.synthesis.value_of_information import train_value_gate
from topdown.training.seeding import seed_rng

type Probe = tuple[str, float]  # a name and a value

RELATIVE_TOLERANCE = 1e-4
SEED = 1
LEVEL = "BabyAI-GoToLocalS5N2-v0"
SPLITS = Splits(train_episodes=96, validation_episodes=16, rollout_episodes=2)
DATASET = DatasetConfig(level=LEVEL, splits=SPLITS, expert=None)
ARCHITECTURE = Architecture(channels=8, mission=8, features=16, memory=16, encoder=8)
GUIDE = ImitationConfig(
    kind="guide", data=DATASET, seed=SEED, epochs=1, batch_episodes=16, architecture=ARCHITECTURE
)
EVALUATOR = EvaluatorConfig(
    arena=SwampConfig(),
    seed=SEED,
    attempts=500,
    width=16,
    steps=10,
    batch_size=32,
    learning_rate=0.01,
)
GENERATOR = GeneratorConfig.from_config(
    EVALUATOR, evaluator=EVALUATOR, length_weight=0.5, proposals=4
)
SEARCH_SPLIT = EvaluationSplit("validation", problem_count=4)
SEARCH_BUDGET = 128  # evaluator calls per problem


def _probe_feedback_rules() -> Iterator[Probe]:
    base_config = FeedbackConfig(
        level=LEVEL,
        splits=SPLITS,
        rule="clean_kp",
        seed=SEED,
        epochs=1,
        width=16,
        batch_size=48,
        learning_rate=0.03,
        weight_decay=0.1,
        noise=0.1,
        delay=0.1,
    )
    configs = {rule: base_config.replace(rule=rule) for rule in RULES}
    configs["every option"] = base_config.replace(
        decay_share=0.5, history=2, recalled_actions=2, word_order=True, centred_inputs=True
    )
    for name, config in configs.items():
        (metrics,) = run_epochs(config)
        yield f"feedback: {name}, loss", metrics["cross_entropy"]
        yield f"feedback: {name}, angle to BP", metrics["layers"][0]["update_angle"]


def _train_guide() -> Models:
    return Models.from_checkpoint(GUIDE, train_imitation(GUIDE))


def _probe_imitation() -> Iterator[Probe]:
    configs = {f"{method} guide": GUIDE.replace(method=method) for method in get_args(GuideMethod)}
    configs["alone"] = GUIDE.replace(kind="alone")
    for kind in ("guided", "gated"):
        configs[kind] = GUIDE.replace(kind=kind, guide=GUIDE, price=0.3, gate_bias=1)
    models = _train_guide()
    for name, config in configs.items():
        first_epoch = train_imitation(config, models).metadata["epochs"][0]
        yield f"guidance: {name}, loss", first_epoch["training_loss"]


def _probe_expert() -> Iterator[Probe]:
    curriculum = [ExpertCurriculumStage(level=LEVEL, epochs=1, step_limit=6)]
    config = ExpertConfig.from_config(
        GUIDE, curriculum=curriculum, splits=SPLITS, episodes_per_iteration=8, entropy_bonus=0.02
    )
    model = load_policy(train_expert(config))
    demonstrations = load_demonstrations(DATASET).validation
    batch = Batcher(demonstrations, model.vocabulary).make_batch(np.arange(len(demonstrations)))
    frames = evaluate_frames(model, [batch], demonstrations.frames["actions"])
    yield "guidance: PPO, loss", frames["loss"].mean()


def _probe_subgoal_training() -> Iterator[Probe]:
    models = train_models([EVALUATOR])
    last_epoch = models[EVALUATOR].metadata["epochs"][-1]
    yield "subgoals: evaluator, loss", last_epoch["loss"]
    configs = GENERATOR.expand_grid(
        kind=["static", "recurrent", "waypoints"], loss=["squared", "likelihood"]
    )
    for config in configs:
        last_epoch = train_generator(config, models).metadata["epochs"][-1]
        yield f"subgoals: {config.kind} generator, {config.loss} loss", last_epoch["loss"]


def _probe_searches() -> Iterator[Probe]:
    models = train_models([EVALUATOR])
    models |= train_models([GENERATOR], models)
    evaluator = load_evaluator(EVALUATOR, models)
    problems = SEARCH_SPLIT.load_problem_set(EVALUATOR.arena).problems
    proposals = load_generator(GENERATOR, models).rank_proposals(problems)
    for method in get_args(SearchMethod):
        config = SearchConfig(method=method)
        with seed_rng(SEED):
            state = run_search(config, evaluator, problems, proposals, [SEARCH_BUDGET])
        yield f"subgoals: {method} search, error", state.best_errors.mean().item()


def _probe_gates() -> Iterator[Probe]:
    base_config = GatedLearnerConfig.from_config(
        GUIDE, guide=GUIDE, learning_rate=0.01, setting=0.25, gate_bias=2
    )
    models = _train_guide()
    for config in base_config.expand_grid(gate=GATES):
        first_epoch = train_gated_learner(config, models).metadata["epochs"][0]
        yield f"synthesis: {config.gate} gate, loss", first_epoch["loss"]

    calibration = GateCalibrationConfig(
        twins=8, rounds=1, steps=5, learning_rate=0.01, price_range=(0.01, 0.1)
    )
    config = base_config.replace(gate="evaluator")
    models |= Models.from_checkpoint(config, train_gated_learner(config, models))
    learner = load_learner(train_value_gate(config, calibration, models))
    starts = load_demonstrations(DATASET).validation.starts
    compute_inputs = learner.make_input_fn(starts.missions)
    inputs = compute_inputs(get_observations(starts), np.arange(starts.episode_count))
    inputs = inputs._replace(repeats=inputs.repeats + 1)  # so that the repeat count has an effect
    assert isinstance(learner.gate, ValueGate)
    yield "synthesis: evaluator, gain", learner.gate.compute_gain(inputs).norm().item()


@limit_threads()
def compute_probes() -> pd.DataFrame:
    """Return a table with the columns `probe` and `value`."""
    probes = chain(
        _probe_feedback_rules(),
        _probe_imitation(),
        _probe_expert(),
        _probe_subgoal_training(),
        _probe_searches(),
        _probe_gates(),
    )
    return pd.DataFrame(probes, columns=["probe", "value"])


def check_probes(result: Result) -> Iterator[Check]:
    """Compare each stored probe with its current value, which is NaN if it no longer exists."""
    current_values = compute_probes().set_index("probe").value
    for name, stored in result["probes"].itertuples(index=False):
        current = current_values.get(name, np.nan)
        yield Check(name, stored, current, RELATIVE_TOLERANCE * abs(stored))


JOBS = [Job("probes")]
SPOT_CHECKS = {"probes": check_probes}
