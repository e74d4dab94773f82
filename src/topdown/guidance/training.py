"""Imitation learning of guides and learners. The loss is cross-entropy, plus λ · g if gated."""

from functools import cache, partial
from time import perf_counter

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from topdown.envs.levels import ACTIONS
from topdown.envs.tokenizer import build_vocabulary
from topdown.guidance.config import ImitationConfig
from topdown.guidance.demonstrations import load_demonstrations
from topdown.guidance.evaluation import FORCED_GATES, evaluate_frames, evaluate_rollouts
from topdown.guidance.memory import check_imitation_memory
from topdown.guidance.models import GuidedPolicy, PolicyInputs, load_policy
from topdown.nn.batching import Batch, Batcher
from topdown.nn.channel import MESSAGE_COUNT
from topdown.record.cache import CacheEntry
from topdown.record.files import Array, Checkpoint
from topdown.record.models import Models
from topdown.record.parallel import limit_threads
from topdown.training.loop import EpochResult, GradientTrainer, train_cached
from topdown.training.optimizer import Optimizer
from topdown.training.seeding import seed_rng, use_device

ANCHOR_LOGIT = 4  # target logit of a message's own action; the other targets are 0
ANCHOR_LEARNING_RATE = 1e-2
ANCHOR_STEP_COUNT = 100
MESSAGE_DROPOUT = 0.5  # on Enc(m), in Gumbel-softmax pretraining only, as in Mul et al. (2019)
VALIDATION_BATCH_EPISODES = 512
# Zeros keep a diverged run in every mean over seeds, which missing values would not.
DIVERGED_METRICS = frozendict(success=0.0, accuracy=0.0, diverged=True)


def anchor_listener(model: GuidedPolicy) -> None:
    """Fit a guide's listener to a random assignment of one distinct message to each action.

    With a random listener, two actions can converge on one message before the trunk separates
    them, and the unused messages then receive no gradient. The listener remains trainable.
    """
    assert model.encoder
    assignment = torch.eye(MESSAGE_COUNT, len(ACTIONS))[torch.randperm(MESSAGE_COUNT)]
    target_logits = ANCHOR_LOGIT * assignment  # [message, action]
    listener_parameters = [*model.encoder.parameters(), *model.policy.parameters()]
    optimizer = torch.optim.Adam(listener_parameters, lr=ANCHOR_LEARNING_RATE)
    for _ in range(ANCHOR_STEP_COUNT):
        optimizer.zero_grad()
        functional.mse_loss(model.policy(model.encoder()), target_logits).backward()
        optimizer.step()


class ImitationUpdater:
    """The model of one run with its loss and optimizer. It performs single gradient steps."""

    def __init__(
        self,
        config: ImitationConfig,
        vocabulary: list[str],
        pretrained: GuidedPolicy | None = None,
    ) -> None:
        """Only the guide of `pretrained` is used; its listener is discarded."""
        self.config = config
        guide_architecture = None if pretrained is None else pretrained.architecture
        with limit_threads(), seed_rng(*config.seed_key):
            self.model = GuidedPolicy(
                config.kind, config.architecture, vocabulary, config.gate_bias, guide_architecture
            )
            if config.kind == "guide" and config.method == "anchored":
                anchor_listener(self.model)
        if pretrained is not None:
            assert pretrained.guide
            self.model.guide = pretrained.guide.requires_grad_(not config.has_frozen_guide)
        self.model.to(config.device)

        new_parameters: list[nn.Parameter] = []
        pretrained_parameters: list[nn.Parameter] = []
        for name, parameter in self.model.named_parameters():
            if pretrained is not None and name.startswith("guide."):
                pretrained_parameters.append(parameter)
            else:
                new_parameters.append(parameter)
        self.optimizer = Optimizer(
            (config.learning_rate, new_parameters),
            (config.guide_learning_rate, pretrained_parameters),
            name=config.optimizer,
            epsilon=config.epsilon,
            clip_gradient=config.clip_gradient,
        )
        self.guide_representations: Tensor | None = None  # [training frame, memory]

    @torch.no_grad()
    def precompute_guide(self, batcher: Batcher) -> None:
        """Run the trunk of a frozen guide on all training frames, so that no step has to."""
        assert self.model.guide
        trunk = self.model.guide.trunk.eval()
        shape = (len(batcher.mission_of_frame), trunk.memory.hidden_size)
        self.guide_representations = torch.empty(shape, device=self.config.device)
        for indices in batcher.split_episodes(VALIDATION_BATCH_EPISODES):
            batch = batcher.make_batch(indices)
            self.guide_representations[batch.rows] = trunk(batch)

    def compute_loss(self, batch: Batch, target_actions: Tensor) -> Tensor:
        """Return the mean loss per frame. `target_actions` is [frame], in the batch's order."""
        if self.config.kind != "guide":
            return self._compute_learner_loss(batch, target_actions)
        if self.config.method == "gumbel":
            return self._compute_gumbel_loss(batch, target_actions)
        return self._compute_marginal_loss(batch, target_actions)

    def _compute_learner_loss(self, batch: Batch, target_actions: Tensor) -> Tensor:
        config = self.config
        known = self.guide_representations
        inputs = self.model.compute_inputs(batch, None if known is None else known[batch.rows])
        compute_losses = cache(partial(self._compute_policy_losses, inputs, target_actions))
        if self.model.gate is None:
            return compute_losses(None).mean()

        assert inputs.representation is not None and inputs.gate is not None
        open_gate, shut_gate = FORCED_GATES["open"], FORCED_GATES["shut"]
        if config.gate_gradient == "exact":
            gate = self.model.gate.compute_probability(inputs.representation)[:, 0]
            losses = gate * compute_losses(open_gate) + (1 - gate) * compute_losses(shut_gate)
        else:
            gate = inputs.gate[:, 0]
            losses = compute_losses(None)
        if config.unguided_weight:
            losses = losses + config.unguided_weight * compute_losses(shut_gate)
        if config.guided_weight:
            losses = losses + config.guided_weight * compute_losses(open_gate)
        return (losses + config.price * gate).mean()

    def _compute_policy_losses(
        self, inputs: PolicyInputs, target_actions: Tensor, forced_gate: float | None
    ) -> Tensor:
        """Return the cross-entropy minus the entropy bonus, as [frame]."""
        log_policy = self.model.compute_logits(inputs, forced_gate).log_softmax(1)
        losses = functional.nll_loss(log_policy, target_actions, reduction="none")
        if not self.config.entropy_bonus:
            return losses
        return losses + self.config.entropy_bonus * (log_policy.exp() * log_policy).sum(1)

    def _compute_gumbel_loss(self, batch: Batch, target_actions: Tensor) -> Tensor:
        """Return −log π(a | m) for a message m sampled by straight-through Gumbel-softmax."""
        inputs = self.model.compute_inputs(batch)
        assert inputs.encoded_message is not None
        encoded_message = functional.dropout(inputs.encoded_message, MESSAGE_DROPOUT)
        logits = self.model.policy(encoded_message)
        return functional.cross_entropy(logits, target_actions)

    def _compute_marginal_loss(self, batch: Batch, target_actions: Tensor) -> Tensor:
        """Return −log Σ p(m) π(a | m), with the exact sum over all messages m."""
        guide, encoder = self.model.guide, self.model.encoder
        assert guide and encoder
        representation = guide.trunk(batch)
        message_log_probs = guide.compute_log_probabilities(representation)  # [frame, message]
        listener_log_policy = self.model.policy(encoder()).log_softmax(1)  # [message, action]
        target_log_probs = listener_log_policy.T.index_select(0, target_actions)  # [frame, message]
        return -(message_log_probs + target_log_probs).logsumexp(1).mean()

    def step(self, batch: Batch, actions: Array) -> float:
        """Update the model on `batch` and return the loss. `batch.rows` indexes `actions`."""
        self.model.train()
        target_actions = torch.as_tensor(actions[batch.rows], device=self.config.device)
        loss = self.compute_loss(batch, target_actions)
        self.optimizer.step(loss)
        return loss.item()


class ImitationTrainer(GradientTrainer):
    """Runs an `ImitationUpdater` over the demonstrations, and validates after every epoch."""

    def __init__(self, config: ImitationConfig, models: Models) -> None:
        self.config = config
        pretrained = None if config.guide is None else load_policy(models[config.guide])
        self.data = load_demonstrations(config.data, models)
        if pretrained is None:
            vocabulary = build_vocabulary(self.data.train.starts.missions)
        else:
            vocabulary = pretrained.vocabulary
        self.updater = ImitationUpdater(config, vocabulary, pretrained)
        self.model = self.updater.model

        self.batcher = Batcher(self.data.train, vocabulary)
        if config.has_frozen_guide:
            with limit_threads(), use_device(torch.device(config.device)):
                self.updater.precompute_guide(self.batcher)
        validation_batcher = Batcher(self.data.validation, vocabulary)
        self.validation_batches = [
            validation_batcher.make_batch(indices)
            for indices in validation_batcher.split_episodes(VALIDATION_BATCH_EPISODES)
        ]
        super().__init__(self.model, self.updater.optimizer, config.epochs, config.seed_key)

    def train_epoch(self, epoch: int, rng: np.random.Generator) -> EpochResult:
        start_time = perf_counter()
        actions = self.data.train.frames["actions"]
        index_groups = self.batcher.split_episodes(self.config.batch_episodes, rng)
        losses = []
        for batch_index, indices in enumerate(index_groups):
            progress = (epoch - 1 + batch_index / len(index_groups)) / self.epoch_count
            self.optimizer.update_learning_rate(progress, self.config.decay_share)
            losses.append(self.updater.step(self.batcher.make_batch(indices), actions))
        training_metrics = {
            "training_loss": np.mean(losses),
            "training_seconds": perf_counter() - start_time,
        }
        validation = self._validate_model(is_last_epoch=epoch == self.epoch_count)
        return EpochResult(training_metrics | validation.metrics, validation.arrays)

    def _validate_model(self, is_last_epoch: bool) -> EpochResult:
        start_time = perf_counter()
        target_actions = self.data.validation.frames["actions"]
        frames = evaluate_frames(self.model, self.validation_batches, target_actions)
        if not np.isfinite(frames["loss"]).all():
            return EpochResult(dict(DIVERGED_METRICS))

        kind = self.config.kind
        is_gated = kind == "gated"
        rollouts = evaluate_rollouts(self.model, self.data.rollout, with_heatmap=is_gated)
        asked = frames["asked"] if self.model.gate else self.model.guide is not None
        metrics = {
            **rollouts.means,
            "rollout_guidance_rate": rollouts.guidance_rate,
            "accuracy": 100 * (frames["action"] == target_actions).mean(),
            "cross_entropy": float(frames["loss"].mean()),
            "guidance_rate": 100 * np.mean(asked),
            "validation_seconds": perf_counter() - start_time,
            "diverged": False,
        }
        arrays = dict(rollouts.missions) if is_last_epoch else {}
        if is_gated:  # the arrays are read by `analysis`
            for state in FORCED_GATES:
                is_correct = frames[f"action_{state}"] == target_actions
                metrics[f"accuracy_{state}"] = 100 * is_correct.mean()
            arrays |= frames | {"heatmap": rollouts.heatmap}
        elif kind == "alone" or (kind == "guide" and is_last_epoch):  # also by the restart rule
            arrays |= frames
        return EpochResult(metrics, arrays)

    def to_checkpoint(self) -> Checkpoint:
        arrays, metadata = self.model.to_checkpoint()
        return Checkpoint(arrays, metadata | {"run": self.config.to_dict()})


def train_imitation(config: ImitationConfig, models: Models = Models()) -> Checkpoint:
    """Return the trained model. `metadata["epochs"]` is its learning curve.

    `models` must hold `config.guide` and `config.data.expert`, unless they are None.

    Arrays named as `loss/3` are measurements of one epoch. The last epoch has the
    `MISSION_COLUMNS`. The output of `evaluate_frames` is kept for a guide's last epoch, and for
    every epoch of a gated learner and of a learner alone.
    """
    check_imitation_memory(config)
    input_configs = [other for other in (config.guide, config.data.expert) if other is not None]
    input_digests = [models.get_digest(other) for other in input_configs]
    entry = CacheEntry(__name__, config.to_dict(), input_digests)
    return train_cached(entry, lambda: ImitationTrainer(config, models))
