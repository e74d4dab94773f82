"""The protocol's policy: h_l = tanh(W_l h_(l-1) + b_l + C_l m), then a linear readout.

Activities are row vectors, so every matrix is stored as [input, output]. A config may replace
tanh by another activation.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from topdown.envs.batch_env import Observations
from topdown.envs.levels import ACTIONS
from topdown.envs.rollouts import Actor
from topdown.feedback.config import FeedbackConfig
from topdown.feedback.inputs import NO_ACTION, InputEncoder
from topdown.feedback.kernels import NO_FRAME, OneHotBatch, apply_weights
from topdown.feedback.readings import LayerActivations
from topdown.nn.activations import ActivationName, make_activation
from topdown.record.files import Array, Checkpoint

TENSOR_GROUPS = ("weights", "biases", "projections")  # stored as `<group>.<layer index>`


class ForwardOutput(NamedTuple):
    layers: list[LayerActivations]
    """The hidden layers, from the input upwards."""
    logits: Tensor
    """[example, action]."""


def sample_matrix(
    shape: Sequence[int], scale: float, rng: np.random.Generator, device: str
) -> Tensor:
    """Return an [input, output] matrix with entries from N(0, scale² / fan-in)."""
    matrix = torch.from_numpy(rng.standard_normal(shape, np.float32))
    return (matrix * (scale / shape[0] ** 0.5)).to(device)


@dataclass
class FeedbackNetwork:
    """A multilayer perceptron in which every hidden layer also receives the mission."""

    weights: list[Tensor]
    """W_l for each hidden layer, then the readout."""
    biases: list[Tensor]
    """b_l for each hidden layer, then the readout."""
    projections: list[Tensor]
    """C_l, [token, neuron], for each hidden layer. These are never trained."""
    encoder: InputEncoder
    activation: ActivationName = "tanh"

    @cached_property
    def activation_module(self) -> nn.Module:
        return make_activation(self.activation)

    @classmethod
    def from_config(
        cls, config: FeedbackConfig, encoder: InputEncoder, rng: np.random.Generator
    ) -> Self:
        """Return a randomly initialized network."""
        input_size = encoder.history * int(encoder.channel_offsets[-1])
        hidden_sizes = [config.width] * config.hidden_layers
        sizes = [input_size, *hidden_sizes, len(ACTIONS)]
        weights = [
            sample_matrix(shape, config.forward_scale, rng, config.device)
            for shape in pairwise(sizes)
        ]
        biases = [torch.zeros(size, device=config.device) for size in sizes[1:]]
        projections = [
            sample_matrix((len(encoder.vocabulary), size), config.context_gain, rng, config.device)
            for size in hidden_sizes
        ]
        return cls(weights, biases, projections, encoder, config.activation)

    def __call__(self, basal: OneHotBatch, bags: Array) -> ForwardOutput:
        missions = torch.as_tensor(bags, device=self.weights[0].device)  # [example, token]
        inputs: Tensor | OneHotBatch = basal
        layers = []
        for index, projection in enumerate(self.projections):
            context_input = apply_weights(missions, projection)
            preactivation = apply_weights(inputs, self.weights[index])
            preactivation.add_(self.biases[index]).add_(context_input)
            inputs = self.activation_module.forward(preactivation)
            layers.append(LayerActivations(context_input, preactivation, inputs, missions))
        logits = apply_weights(inputs, self.weights[-1]).add_(self.biases[-1])
        return ForwardOutput(layers, logits)

    def multiply_by_derivative(self, signal: Tensor, layer: LayerActivations) -> Tensor:
        """Return s ⊙ f′(u), for the activation f and the layer's preactivation u."""
        if self.activation == "tanh":
            return torch.ops.aten.tanh_backward(signal, layer.hidden)  # s ⊙ (1 − h²)
        with torch.enable_grad():
            preactivation = layer.preactivation.detach().requires_grad_()
            hidden = self.activation_module(preactivation)
        return torch.autograd.grad(hidden, preactivation, signal)[0]

    def lesion_mission(self) -> Self:
        """Return a network with the same weights and a mission field of zero."""
        zero_projections = [torch.zeros_like(projection) for projection in self.projections]
        return replace(self, projections=zero_projections)

    def make_actor(self, missions: Sequence[str] | Array) -> Actor:
        """Return a greedy actor for one episode of each mission."""
        return _GreedyActor(self, missions)

    def to_checkpoint(self) -> Checkpoint:
        arrays = {
            f"{group}.{index}": tensor.cpu().numpy()
            for group in TENSOR_GROUPS
            for index, tensor in enumerate(getattr(self, group))
        }
        policy_metadata = asdict(self.encoder)
        if self.activation != "tanh":
            policy_metadata["activation"] = self.activation
        return Checkpoint(arrays, {"study": "feedback", "policy": policy_metadata})


class _GreedyActor:
    """Selects the most probable action, and maintains each episode's input history."""

    def __init__(self, network: FeedbackNetwork, missions: Sequence[str] | Array) -> None:
        encoder = network.encoder
        episode_count = len(missions)
        self.network = network
        self.bags = encoder.encode_missions(missions)
        self.channel_offsets = encoder.channel_offsets
        self.lags = np.arange(encoder.history)
        self.step_counts = np.zeros(episode_count, np.int64)
        self.start_directions = np.zeros(episode_count, np.int64)
        # [episode, lag, channel] and [episode, lag], newest first
        channel_count = len(self.channel_offsets) - 1
        self.recent_codes = np.zeros((episode_count, encoder.history, channel_count), np.uint8)
        self.past_actions = np.full((episode_count, encoder.past_action_count), NO_ACTION)

    def __call__(self, observations: Observations, active_indices: Array) -> dict[str, Array]:
        self._append_frames(observations, active_indices)
        in_episode = self.lags <= self.step_counts[active_indices, None]  # [active episode, lag]
        frame_indices = active_indices[:, None] * len(self.lags) + self.lags
        basal = OneHotBatch(
            self.recent_codes.reshape(-1, self.recent_codes.shape[2]),
            np.where(in_episode, frame_indices, NO_FRAME),
            self.channel_offsets,
        )
        actions = self.network(basal, self.bags[active_indices]).logits.argmax(1).cpu().numpy()
        action_history = np.column_stack([actions, self.past_actions[active_indices]])
        self.past_actions[active_indices] = action_history[:, :-1]
        self.step_counts[active_indices] += 1
        return {"actions": actions}

    def _append_frames(self, observations: Observations, active_indices: Array) -> None:
        directions = observations["direction"]
        is_first_step = self.step_counts[active_indices] == 0
        self.start_directions[active_indices[is_first_step]] = directions[is_first_step]
        self.recent_codes[active_indices, 1:] = self.recent_codes[active_indices, :-1]
        self.recent_codes[active_indices, 0] = self.network.encoder.encode_frames(
            observations["image"],
            directions,
            self.past_actions[active_indices],
            self.start_directions[active_indices],
        )


def _load_tensors(checkpoint: Checkpoint, group: str) -> list[Tensor]:
    count = sum(name.startswith(f"{group}.") for name in checkpoint.arrays)
    return [torch.tensor(checkpoint.arrays[f"{group}.{index}"]).float() for index in range(count)]


def load_policy(checkpoint: Checkpoint) -> FeedbackNetwork:
    """Return the stored network, in float32 on the CPU."""
    weights, biases, projections = (_load_tensors(checkpoint, group) for group in TENSOR_GROUPS)
    encoder_fields = dict(checkpoint.metadata["policy"])
    activation = encoder_fields.pop("activation", "tanh")
    return FeedbackNetwork(weights, biases, projections, InputEncoder(**encoder_fields), activation)
