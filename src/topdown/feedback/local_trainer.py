"""One step of local learning, for any rule."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from topdown.envs.levels import ACTIONS
from topdown.feedback.config import FeedbackConfig
from topdown.feedback.inputs import FrameBatch, InputEncoder
from topdown.feedback.kernels import (
    OneHotBatch,
    apply_weights,
    compute_weight_update,
)
from topdown.feedback.models import FeedbackNetwork, ForwardOutput, sample_matrix
from topdown.feedback.readings import LayerActivations, MeasurementModel, Readings
from topdown.feedback.rules import Rule, get_rule_class
from topdown.record.files import Array
from topdown.training.optimizer import Optimizer

ONE_HOT_ACTIONS = np.eye(len(ACTIONS), dtype=np.float32)


class LocalRuleTrainer:
    """A network with its reciprocal weights Q, its momentum buffers and one rule per layer.

    `missions` determines the vocabulary.
    """

    def __init__(self, config: FeedbackConfig, missions: Sequence[str] | Array) -> None:
        rng = np.random.default_rng(config.seed)
        encoder = InputEncoder.from_config(config, missions)
        self.config = config
        self.network = FeedbackNetwork.from_config(config, encoder, rng)
        self.rules = [get_rule_class(config.rule)() for _ in range(config.hidden_layers)]
        for rule in self.rules:
            rule.predictor_ridge = config.predictor_ridge

        # reciprocal_weights[l] carries the error to hidden layer l: from the output under direct
        # feedback, and otherwise from the next layer, in place of network.weights[l + 1].
        if self.rules[0].feedback == "direct":
            shapes = [self.network.weights[-1].shape] * config.hidden_layers
        else:
            shapes = [weight.shape for weight in self.network.weights[1:]]
        self.reciprocal_weights = [
            sample_matrix(shape, config.reciprocal_scale, rng, config.device) for shape in shapes
        ]
        self.trained_tensors = self.network.weights + self.network.biases
        if self.rules[0].feedback == "learned":
            self.trained_tensors += self.reciprocal_weights
        self.velocities = [torch.zeros_like(tensor) for tensor in self.trained_tensors]
        self.adaptive_optimizer: Optimizer | None = None
        if config.optimizer != "sgd":
            group = (config.learning_rate, self.trained_tensors)
            self.adaptive_optimizer = Optimizer(group, name=config.optimizer)
        self.measurement_model = MeasurementModel(config.noise, config.delay, rng)

    def get_feedback_weights(self, rule: Rule) -> list[Tensor]:
        """Return, for each hidden layer, the matrix that produces its teaching signal."""
        if rule.feedback == "transported":
            return self.network.weights[1:]
        return self.reciprocal_weights

    def read_without_error(self, rule: Rule, layer: LayerActivations) -> Readings:
        """Return the readings of `rule` when the teaching signal is zero."""
        if rule.shared_wire:
            return self._read_signals(rule, layer, layer.context_input)
        return self._read_signals(rule, layer, torch.zeros_like(layer.context_input))

    def _read_signals(self, rule: Rule, layer: LayerActivations, apical_input: Tensor) -> Readings:
        return self.measurement_model.read_signals(
            rule.reads, layer, apical_input, rule.shared_wire
        )

    def fit_predictors(self, basal: OneHotBatch, bags: Array) -> None:
        """Fit each layer's rule. It receives no target actions, so no error can enter the fit."""
        for rule, layer in zip(self.rules, self.network(basal, bags).layers, strict=True):
            rule.fit(self.read_without_error(rule, layer))

    def _compute_deltas(
        self, actions: Array, output: ForwardOutput, rules: list[Rule], is_training: bool
    ) -> list[Tensor]:
        """Return the error δ, [example, neuron], of each hidden layer and then of the output."""
        targets = torch.as_tensor(ONE_HOT_ACTIONS[actions], device=output.logits.device)
        output_delta = targets.sub_(output.logits.softmax(1))
        deltas = [output_delta]
        for index in reversed(range(len(rules))):
            rule, layer = rules[index], output.layers[index]
            source_delta = output_delta if rule.feedback == "direct" else deltas[0]
            apical_input = apply_weights(source_delta, self.get_feedback_weights(rule)[index].T)
            gain = self.config.teaching_gain if rule.shared_wire else 1
            if rule.shared_wire:
                torch.add(layer.context_input, apical_input, alpha=gain, out=apical_input)
            readings = self._read_signals(rule, layer, apical_input)
            signal = rule.signal(readings)
            if is_training:
                rule.update_after_signal(readings, signal)
            if gain != 1:
                signal = signal / gain
            deltas.insert(0, self.network.multiply_by_derivative(signal, layer))
        return deltas

    def compute_updates(
        self, batch: FrameBatch, output: ForwardOutput, rules: list[Rule], is_training: bool = False
    ) -> list[Tensor]:
        """Return the batch mean of hᵀδ for each weight matrix, then that of δ for each bias.

        The rules adapt only if `is_training`.
        """
        deltas = self._compute_deltas(batch.actions, output, rules, is_training)
        for delta in deltas:
            delta.mul_(1 / len(batch.actions))
        bias_updates = [delta.sum(0) for delta in deltas]
        if self.config.centred_inputs:
            # Σ δ (x − x̄) = Σ (δ − δ̄) x, so centring δ instead lets the input x stay one-hot.
            deltas[:-1] = [delta - delta.mean(0) for delta in deltas[:-1]]
        layer_inputs: list[Tensor | OneHotBatch] = [batch.basal]
        layer_inputs += [layer.hidden for layer in output.layers]
        weight_updates = [
            compute_weight_update(inputs, delta)
            for inputs, delta in zip(layer_inputs, deltas, strict=True)
        ]
        return weight_updates + bias_updates

    def step(self, batch: FrameBatch, learning_rate_scale: float = 1.0) -> None:
        """Update the weights on one batch."""
        config = self.config
        learning_rate = config.learning_rate * learning_rate_scale
        output = self.network(batch.basal, batch.bags)
        updates = self.compute_updates(batch, output, self.rules, is_training=True)
        if self.rules[0].feedback == "learned":
            # Kolen-Pollack: each Q receives the same local update as the W that it stands for.
            updates += updates[1 : len(self.network.weights)]
        if self.adaptive_optimizer is not None:
            # With decoupled decay, W and Q receive equal steps, so their difference still decays.
            for tensor in self.trained_tensors:
                tensor.mul_(1 - learning_rate * config.weight_decay)
            self.adaptive_optimizer.scale_learning_rate(learning_rate_scale)
            self.adaptive_optimizer.apply_gradients([-update for update in updates])
            return
        for tensor, velocity, update in zip(
            self.trained_tensors, self.velocities, updates, strict=True
        ):
            # v ← momentum · v + update − weight_decay · w, then w ← w + learning_rate · v
            torch.add(update, velocity, alpha=config.momentum, out=velocity)
            velocity.sub_(tensor, alpha=config.weight_decay)
            tensor.add_(velocity, alpha=learning_rate)
