"""The trunks that compute the representation r = L(o, i) of Kolb et al. (2019).

A trunk encodes the mission i with an LSTM, conditions the features of the observation o on that
encoding by feature-wise linear modulation (FiLM), and passes the result through an LSTM memory.
Here "cell" means a grid square of the agent's view.
"""

from collections.abc import Callable
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from topdown.nn.activations import ActivationName, make_activation
from topdown.nn.batching import PADDING_TOKEN, Batch, pack_sequences
from topdown.nn.convolutions import DenseConv2d, convolve_table, find_windows, normalize_repeated
from topdown.nn.layers import lookup
from topdown.nn.lstm import LSTM
from topdown.record.errors import InputError
from topdown.record.files import Array
from topdown.record.parameters import Parameters, PositiveInt, make_name_validator
from topdown.record.plugins import resolve_class

Width = Annotated[PositiveInt, Field(le=4096)]
# Maps [frame, 7, 7, 3] images and the index of each frame's mission to [frame, feature].
type ObservationEncoder = Callable[[Array, Array], Tensor]


def get_trunk_class(name: str) -> type[Trunk]:
    """Return the class for a key of `TRUNKS` or a `module:Class` reference."""
    return resolve_class(name, TRUNKS, Trunk)


TrunkName = Annotated[str, make_name_validator(get_trunk_class)]
# For a field whose default is "relu", which is omitted when the parameters are serialized.
ActivationField = Annotated[ActivationName, Field(exclude_if=lambda name: name == "relu")]


class Architecture(Parameters):
    """The type of trunk, its activation and the layer widths of a recurrent policy."""

    trunk: TrunkName = "compact"
    """The observation encoder: a key of `TRUNKS`, or `module:Class`."""
    activation: ActivationField = "relu"
    """The activation of the observation encoder. The LSTMs and the heads always use tanh."""
    channels: Width = 48
    """Number of feature channels that FiLM modulates."""
    mission: Width = 64
    """Width of the word embeddings and of the mission LSTM, in units."""
    features: Width = 96
    """Width of the observation encoding that enters the memory, in units."""
    memory: Width = 128
    """Width of the memory LSTM, and so of the representation r, in units."""
    encoder: Width = 32
    """Width of the message encoding Enc(m), in units."""


# Minigrid encodes each cell of the 7 x 7 view as (object type, colour, state).
_VIEW_CELL_COUNT = 7 * 7
_TYPE_COUNT = 11
_COLOR_COUNT = 6
_STATE_COUNT = 3
_UNSEEN, _EMPTY, _WALL, _DOOR, _KEY, _BALL, _BOX = 0, 1, 2, 4, 5, 6, 7
_GREY = 5
_FLOAT_BYTES = 4

# [content, 3]: every encoding that a cell can have in the levels that Minigrid's BabyAI ships.
CELL_CONTENTS = np.array(
    [(_UNSEEN, 0, 0), (_EMPTY, 0, 0), (_WALL, _GREY, 0)]
    + [(item, color, 0) for item in (_KEY, _BALL, _BOX) for color in range(_COLOR_COUNT)]
    + [(_DOOR, color, state) for color in range(_COLOR_COUNT) for state in range(_STATE_COUNT)]
)


def _compute_cell_codes(cells: Array) -> Array:
    """Combine the last axis of `cells`, (object type, colour, state), into one integer."""
    types, colors, states = cells[..., 0], cells[..., 1], cells[..., 2]
    return types * (_COLOR_COUNT * _STATE_COUNT) + colors * _STATE_COUNT + states


# Maps a cell's code to its row of `CELL_CONTENTS`, or to -1 if it has none.
_CONTENT_INDEX = np.full(_TYPE_COUNT * _COLOR_COUNT * _STATE_COUNT, -1, np.int64)
_CONTENT_INDEX[_compute_cell_codes(CELL_CONTENTS)] = np.arange(len(CELL_CONTENTS))


class Trunk(nn.Module):
    """The mission LSTM and the memory.

    A subclass defines `encode_observations`, or overrides `make_observation_encoder` to share work
    between the frames of a mission.
    """

    def __init__(self, architecture: Architecture, vocab_size: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocab_size, architecture.mission)
        self.reader = LSTM(architecture.mission, architecture.mission)
        self.memory = LSTM(architecture.features, architecture.memory)
        self.activation = make_activation(architecture.activation)

    def encode_observations(self, images: Tensor, mission_encodings: Tensor) -> Tensor:
        """Map int64 [frame, 7, 7, 3] images and [frame, mission] encodings to [frame, features]."""
        raise InputError(f"The trunk {type(self).__name__} must define encode_observations.")

    def encode_mission(self, missions: Array) -> Tensor:
        """Map [mission, word] tokens to the mission LSTM's output at each mission's last word."""
        lengths = (missions != PADDING_TOKEN).sum(1)
        starts = np.arange(len(missions)) * missions.shape[1]
        rows, step_sizes = pack_sequences(starts, lengths)
        embeddings = lookup(self.embedding.weight, missions.ravel()[rows])
        outputs = self.reader.forward_packed(embeddings, step_sizes)

        packed_indices = np.zeros(missions.size, np.int64)  # the inverse of `rows`
        packed_indices[rows] = np.arange(len(rows))
        return lookup(outputs, packed_indices[starts + lengths - 1])

    def make_observation_encoder(self, missions: Array) -> ObservationEncoder:
        """Return the encoder of observations under `missions`, which are [mission, word] tokens.

        The part of the computation that depends only on the missions is done once, here.
        """
        mission_encodings = self.encode_mission(missions)

        def encode_observations(images: Array, mission_of_frame: Array) -> Tensor:
            inputs = torch.as_tensor(images).to(mission_encodings.device, torch.int64)
            features = self.encode_observations(inputs, lookup(mission_encodings, mission_of_frame))
            expected_shape = (len(images), self.memory.input_size)
            if features.shape != expected_shape:
                raise InputError(
                    f"{type(self).__name__}.encode_observations returned the shape "
                    f"{tuple(features.shape)}, not (frames, features) = {expected_shape}."
                )
            return features

        return encode_observations

    def forward(self, batch: Batch) -> Tensor:
        """Return r as [frame, memory], for the complete episodes of `batch`."""
        encode_observations = self.make_observation_encoder(batch.missions)
        features = encode_observations(batch.images, batch.mission_of_frame)
        return self.memory.forward_packed(features, batch.sizes)

    def make_step_fn(
        self, missions: Array, mission_of_episode: Array
    ) -> Callable[[Array, Array], Tensor]:
        """Return a function that advances the memory of a set of episodes by one time step.

        It maps the images and the indices of the active episodes to r, as [active episode, memory].
        The memory starts at zero. The caller must disable gradients.
        """
        encode_observations = self.make_observation_encoder(missions)
        state_shape = (len(mission_of_episode), self.memory.hidden_size)
        hidden_states = self.memory.weight_hh.new_zeros(state_shape)
        cell_states = self.memory.weight_hh.new_zeros(state_shape)

        def step(images: Array, active_indices: Array) -> Tensor:
            features = encode_observations(images, mission_of_episode[active_indices])
            indices = torch.as_tensor(active_indices, device=features.device)
            state = (hidden_states.index_select(0, indices), cell_states.index_select(0, indices))
            hidden_state, cell_state = self.memory(features, state)
            hidden_states.index_copy_(0, indices, hidden_state)
            cell_states.index_copy_(0, indices, cell_state)
            return hidden_state

        return step


class CompactTrunk(Trunk):
    """Applies FiLM to each cell independently, then one linear layer to the whole view.

    A cell's features depend only on its contents and the mission. They are therefore computed once
    per mission for all of `CELL_CONTENTS`, and a frame needs only a table lookup. Other contents,
    such as a red wall, get additional table rows in the calls in which they occur.
    """

    FEATURES_PER_CELL = 6

    def __init__(self, architecture: Architecture, vocab_size: int) -> None:
        super().__init__(architecture, vocab_size)
        attribute_count = _TYPE_COUNT + _COLOR_COUNT + _STATE_COUNT
        self.attributes = nn.Embedding(attribute_count, architecture.channels)
        nn.init.normal_(self.attributes.weight, std=3**-0.5)  # a sum of three has unit variance
        self.film = nn.Linear(architecture.mission, 2 * architecture.channels)
        self.squeeze = nn.Linear(architecture.channels, self.FEATURES_PER_CELL)
        self.layout = nn.Sequential(
            nn.Linear(_VIEW_CELL_COUNT * self.FEATURES_PER_CELL, architecture.features),
            nn.LayerNorm(architecture.features),
            self.activation,
        )

    def _compute_cell_features(self, contents: Array, film_parameters: Tensor) -> Tensor:
        """Return the features of [content, 3] `contents`, as [mission, content, feature]."""
        attribute_offsets = np.array([0, _TYPE_COUNT, _TYPE_COUNT + _COLOR_COUNT])
        embeddings = self.attributes.weight[contents + attribute_offsets].sum(1)
        scale, shift = film_parameters[:, None].chunk(2, dim=2)  # each [mission, 1, channel]
        modulated = shift.addcmul(1 + scale, embeddings)  # [mission, content, channel]
        return self.squeeze(self.activation(modulated))

    def make_observation_encoder(self, missions: Array) -> ObservationEncoder:
        film_parameters = self.film(self.encode_mission(missions))
        standard_table = self._compute_cell_features(CELL_CONTENTS, film_parameters)

        def encode_observations(images: Array, mission_of_frame: Array) -> Tensor:
            cells = images.reshape(-1, _VIEW_CELL_COUNT, 3)  # [frame, cell, attribute]
            content_indices = _CONTENT_INDEX.take(_compute_cell_codes(cells))
            table = standard_table
            if content_indices.min() < 0:
                is_unlisted = content_indices < 0
                contents, indices = np.unique(cells[is_unlisted], axis=0, return_inverse=True)
                content_indices[is_unlisted] = len(CELL_CONTENTS) + indices
                table = torch.cat(
                    [table, self._compute_cell_features(contents, film_parameters)], dim=1
                )
            table_rows = content_indices + table.shape[1] * mission_of_frame[:, None]
            cell_features = lookup(table.flatten(0, 1), table_rows.ravel())
            return self.layout(cell_features.view(len(images), -1))

        return encode_observations


class FiLMBlock(nn.Module):
    """Two convolutions of 2 x 2 maps, whose output channels the mission scales and shifts."""

    def __init__(
        self, input_channels: int, output_channels: int, mission_width: int, activation: nn.Module
    ) -> None:
        super().__init__()
        self.activation = activation
        self.convolve = nn.Sequential(
            DenseConv2d(input_channels, input_channels),
            nn.BatchNorm2d(input_channels),
            activation,
            DenseConv2d(input_channels, output_channels),
        )
        self.film = nn.Linear(mission_width, 2 * output_channels)
        self.norm = nn.BatchNorm2d(output_channels)

    def forward(self, feature_maps: Tensor, mission_encodings: Tensor) -> Tensor:
        scale, shift = self.film(mission_encodings)[:, :, None, None].chunk(2, dim=1)
        return self.activation(self.norm(self.convolve(feature_maps) * scale + shift))


class ConvolutionalTrunk(Trunk):
    """The encoder of Mul et al. (2019): two convolution and pooling stages, two FiLM blocks."""

    def __init__(self, architecture: Architecture, vocab_size: int) -> None:
        super().__init__(architecture, vocab_size)
        channels = architecture.channels
        self.stem = nn.Sequential(
            nn.Conv2d(3, channels, 2, padding=1),
            nn.BatchNorm2d(channels),
            self.activation,
            nn.MaxPool2d(2),
            nn.Conv2d(channels, channels, 3, padding=1),
            nn.BatchNorm2d(channels),
            self.activation,
            nn.MaxPool2d(2),
        )
        self.blocks = nn.ModuleList(
            [
                FiLMBlock(channels, channels, architecture.mission, self.activation),
                FiLMBlock(channels, architecture.features, architecture.mission, self.activation),
            ]
        )

    def apply_stem(self, images: Array) -> Tensor:
        """Return `self.stem` of [frame, 7, 7, 3] images. Its first stage runs once per window."""
        first_convolution, norm, activation, pool, second_convolution, *last_layers = self.stem
        assert isinstance(first_convolution, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d)
        assert isinstance(second_convolution, nn.Conv2d)
        windows = find_windows(images, _compute_cell_codes(images))
        weight, bias = first_convolution.weight, first_convolution.bias
        inputs = torch.as_tensor(windows.cells).to(weight).permute(0, 3, 1, 2)
        values = normalize_repeated(norm, functional.conv2d(inputs, weight, bias), windows.counts)
        table = pool(activation(values)).flatten(1)  # [window, channel]
        feature_maps = convolve_table(second_convolution, table, windows.indices)
        for layer in last_layers:
            feature_maps = layer(feature_maps)
        return feature_maps

    def encode_observations(self, images: Tensor, mission_encodings: Tensor) -> Tensor:
        feature_maps = self.apply_stem(images.cpu().numpy())  # [frame, channel, 2, 2]
        for block in self.blocks:
            feature_maps = block(feature_maps, mission_encodings)
        return feature_maps.amax(dim=(2, 3))


TRUNKS: frozendict[str, type[Trunk]] = frozendict(
    compact=CompactTrunk, convolutional=ConvolutionalTrunk
)
PUBLISHED_ARCHITECTURE = Architecture(
    trunk="convolutional", channels=128, mission=256, features=256, memory=2048, encoder=512
)


def make_trunk(architecture: Architecture, vocab_size: int) -> Trunk:
    """Return a new trunk of the type that `architecture.trunk` names."""
    return get_trunk_class(architecture.trunk)(architecture, vocab_size)


def estimate_trunk_bytes(architecture: Architecture, episode_count: int, frame_count: int) -> int:
    """Estimate the memory of one trunk in a gradient step on a batch of the given size.

    Each weight also has a gradient and Adam's two moments. Small layers are ignored, and a user's
    trunk counts as the compact one.
    """
    channels, features = architecture.channels, architecture.features
    mission, memory = architecture.mission, architecture.memory
    weight_count = 8 * mission**2 + 4 * memory * (features + memory) + 2 * mission * channels
    values_per_episode = 100 * mission  # the mission LSTM's activations over about ten words
    values_per_frame = 14 * memory + 4 * features
    if architecture.trunk != "convolutional":
        view_feature_count = _VIEW_CELL_COUNT * CompactTrunk.FEATURES_PER_CELL
        weight_count += view_feature_count * features
        values_per_episode += 2 * len(CELL_CONTENTS) * channels
        values_per_frame += 3 * view_feature_count
    else:
        weight_count += 9 * channels * (4 * channels + features)  # five 3 x 3 convolutions
        values_per_frame += 350 * channels  # mostly the 8 x 8 maps of the first stage
    activation_count = episode_count * values_per_episode + frame_count * values_per_frame
    return _FLOAT_BYTES * (4 * weight_count + activation_count)
