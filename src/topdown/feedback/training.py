"""One training run: imitation of the demonstrations with a local learning rule."""

from collections import Counter
from collections.abc import Iterator
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from topdown.envs.data import DataSplits, load_data_splits
from topdown.feedback.config import FeedbackConfig
from topdown.feedback.evaluation import (
    evaluate_imitation,
    evaluate_rollouts,
    get_diverged_outcomes,
    get_outcome_columns,
    get_probe_batch,
    measure_layer_diagnostics,
    measure_leakage,
)
from topdown.feedback.inputs import FrameBatch, FrameDataset
from topdown.feedback.local_trainer import LocalRuleTrainer
from topdown.record.cache import CacheEntry
from topdown.record.files import Array, Checkpoint
from topdown.record.parallel import get_peak_megabytes, limit_threads
from topdown.training.loop import EpochResult, Trainer, train_cached

OPERATIONS_PER_WEIGHT = 2  # one multiplication and one addition per forward pass
PASSES_PER_STEP = 3  # activities, errors and weight updates


class EpochStatistics(NamedTuple):
    costs: dict[str, float]
    """The seconds and arithmetic operations of training and of the predictor."""
    initial_leakage: list[dict[str, float]]
    """The result of `measure_leakage` directly after the epoch's first predictor fit."""


def _get_learning_rate_scale(config: FeedbackConfig, completed_epochs: float) -> float:
    if not config.decay_share:
        return 1
    remaining_share = 1 - completed_epochs / config.epochs
    return min(1, remaining_share / config.decay_share)


def _count_operations(
    trainer: LocalRuleTrainer, frame_count: int, fit_frame_count: int
) -> dict[str, float]:
    """Count the arithmetic operations of one epoch, as if every product were dense."""
    network, rule = trainer.network, trainer.rules[0]
    weight_count = sum(tensor.numel() for tensor in network.weights + network.projections)
    forward_operations = OPERATIONS_PER_WEIGHT * weight_count
    neuron_count = trainer.config.width * trainer.config.hidden_layers
    rule_operations = fit_frame_count * rule.fit_operations + frame_count * rule.signal_operations
    predictor_operations = fit_frame_count * forward_operations + neuron_count * rule_operations
    return {
        "training_operations": PASSES_PER_STEP * forward_operations * frame_count,
        "predictor_operations": predictor_operations,
    }


def train_epoch(
    trainer: LocalRuleTrainer, dataset: FrameDataset, epoch: int, probe: FrameBatch
) -> EpochStatistics:
    """Run one pass over `dataset`, in `refits` segments that each start with a predictor fit."""
    config = trainer.config
    frame_count = len(dataset)
    rng = np.random.default_rng([config.seed, epoch])
    order = rng.permutation(frame_count)  # drawn first, so that it is the same for every rule
    # The noise depends only on the seed and the epoch, so that a resumed run gets the same noise.
    trainer.measurement_model = trainer.measurement_model._replace(rng=rng)
    batch_starts = np.arange(0, frame_count, config.batch_size)
    segments = np.array_split(batch_starts, min(config.refits, len(batch_starts)))
    fit_size = min(config.predictor_observations, frame_count) if trainer.rules[0].needs_fit else 0

    predictor_seconds = training_seconds = 0.0
    for segment_index, segment in enumerate(segments):
        if fit_size:
            start_time = perf_counter()
            fit_batch = dataset[rng.choice(frame_count, fit_size, replace=False)]
            trainer.fit_predictors(fit_batch.basal, fit_batch.bags)
            predictor_seconds += perf_counter() - start_time
        if segment_index == 0:
            initial_leakage = measure_leakage(trainer, probe)
        start_time = perf_counter()
        for start in segment:
            batch = dataset[order[start : start + config.batch_size]]
            trainer.step(batch, _get_learning_rate_scale(config, epoch - 1 + start / frame_count))
        training_seconds += perf_counter() - start_time

    fit_frame_count = fit_size * len(segments)
    costs = {
        "training_seconds": training_seconds,
        "predictor_seconds": predictor_seconds,
        "predictor_observations": fit_frame_count,
        **_count_operations(trainer, frame_count, fit_frame_count),
    }
    return EpochStatistics(costs, initial_leakage)


class FeedbackTrainer(Trainer):
    """Trains a `LocalRuleTrainer` on `data`, and evaluates it every `measure_every` epochs.

    The last row of the learning curve also holds the outcome of each rollout mission.
    """

    def __init__(self, config: FeedbackConfig, data: DataSplits) -> None:
        self.config = config
        self.data = data
        self.epoch_count = config.epochs
        self.local_trainer = LocalRuleTrainer(config, data.train.starts.missions)
        self.network = self.local_trainer.network
        self.train_dataset = FrameDataset(data.train, self.network.encoder)
        self.validation_dataset = FrameDataset(data.validation, self.network.encoder)
        self.probe = get_probe_batch(self.validation_dataset)
        self.costs_since_evaluation: Counter[str] = Counter()

    def run_epoch(self, epoch: int) -> EpochResult | None:
        statistics = train_epoch(self.local_trainer, self.train_dataset, epoch, self.probe)
        self.costs_since_evaluation.update(statistics.costs)
        if epoch % self.config.measure_every != 0 and epoch < self.epoch_count:
            return None
        costs = {**self.costs_since_evaluation, "peak_megabytes": get_peak_megabytes()}
        self.costs_since_evaluation.clear()
        metrics = self._evaluate_network(statistics.initial_leakage, epoch == self.epoch_count)
        return EpochResult(costs | metrics)

    def _get_rollout_metrics(self, outcomes: dict[str, Array], is_final: bool) -> dict[str, Any]:
        novel_outcomes = outcomes["success"][self.data.novel]
        return get_outcome_columns(outcomes | {"novel_success": novel_outcomes}, is_final)

    def _evaluate_network(
        self, initial_leakage: list[dict[str, float]], is_final: bool
    ) -> dict[str, Any]:
        metrics = evaluate_imitation(self.network, self.validation_dataset)
        if not np.isfinite(metrics["cross_entropy"]):
            outcomes = get_diverged_outcomes(self.data.rollout.episode_count)
            metrics |= self._get_rollout_metrics(outcomes, is_final=True)
            return {**metrics, "accuracy": 0.0, "diverged": True, "layers": []}
        layers = [
            diagnostics | leakage | {"fitted_explained_variance": initial["explained_variance"]}
            for diagnostics, leakage, initial in zip(
                measure_layer_diagnostics(self.local_trainer, self.probe),
                measure_leakage(self.local_trainer, self.probe),
                initial_leakage,
                strict=True,
            )
        ]
        outcomes = evaluate_rollouts(self.network, self.data.rollout)
        metrics |= self._get_rollout_metrics(outcomes, is_final)
        return {**metrics, "diverged": False, "layers": layers}

    def _get_state_tensors(self) -> dict[str, Tensor]:
        tensors = self.local_trainer.trained_tensors + self.local_trainer.velocities
        return {str(index): tensor for index, tensor in enumerate(tensors)}

    def get_state(self) -> dict[str, Array]:
        arrays = {name: tensor.cpu().numpy() for name, tensor in self._get_state_tensors().items()}
        for index, rule in enumerate(self.local_trainer.rules):
            for name in rule.persistent_tensors:
                arrays[f"rule.{index}.{name}"] = getattr(rule, name).cpu().numpy()
        if optimizer := self.local_trainer.adaptive_optimizer:
            arrays |= optimizer.get_state()
        return arrays

    def set_state(self, arrays: dict[str, Array]) -> None:
        for name, tensor in self._get_state_tensors().items():
            tensor.copy_(torch.from_numpy(arrays[name]))
        for index, rule in enumerate(self.local_trainer.rules):
            for name in rule.persistent_tensors:
                values = arrays[f"rule.{index}.{name}"]
                setattr(rule, name, torch.tensor(values, device=self.config.device))
        if optimizer := self.local_trainer.adaptive_optimizer:
            optimizer.set_state(arrays)

    def to_checkpoint(self) -> Checkpoint:
        arrays, metadata = self.network.to_checkpoint()
        return Checkpoint(arrays, metadata | {"run": self.config.to_dict()})


def _make_trainer(config: FeedbackConfig) -> FeedbackTrainer:
    return FeedbackTrainer(config, load_data_splits(config.level, config.splits))


def train_network(config: FeedbackConfig) -> Checkpoint:
    """Return the trained policy, with its learning curve in `metadata["epochs"]`. It is cached."""
    entry = CacheEntry(__name__, config.to_dict())
    with np.errstate(over="ignore", invalid="ignore"):  # divergence is recorded as a result
        return train_cached(entry, lambda: _make_trainer(config))


def run_epochs(config: FeedbackConfig) -> Iterator[dict[str, Any]]:
    """Train without the cache, and yield the metrics of each evaluated epoch."""
    trainer = _make_trainer(config)
    with limit_threads():
        for epoch in range(1, config.epochs + 1):
            result = trainer.run_epoch(epoch)
            if result is None:
                continue
            yield {"epoch": epoch, **result.metrics}
            if result.metrics["diverged"]:
                return
