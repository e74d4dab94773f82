"""The signals that a neuron can measure locally. A learning rule receives only these readings.

Examples are presented in batch order, and each has two phases. At its onset, the mission arrives
and the neuron responds. In the teaching phase that follows, the output error is fed back.
A reading is

    (1 − delay) · current signal + delay · preceding signal + noise · RMS · N(0, 1).
"""

from collections.abc import Collection
from functools import cache
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

ReadingName = Literal[
    "apical",  # a_l: the apical input in the teaching phase
    "onset",  # the apical input at the onset
    "previous",  # the "apical" reading of the preceding example
    "soma",  # h_l, at the onset
    "basal",  # W_l h_(l-1) + b_l, at the onset
    "mission",  # m, in the teaching phase: a copy of the mission that bypasses the pathway
]
Readings = dict[ReadingName, Tensor]  # each [example, neuron]; "mission" is [example, token]

MIN_NOISE_POOL_SIZE = 1 << 20


class LayerActivations(NamedTuple):
    """The exact state of a hidden layer. The first three tensors are [example, neuron]."""

    context_input: Tensor
    """C_l m, which the protocol calls the mission field."""
    preactivation: Tensor
    """u_l = W_l h_(l-1) + b_l + C_l m."""
    hidden: Tensor
    """h_l = tanh(u_l)."""
    mission: Tensor
    """m, as [example, token]."""


@cache
def _get_noise_pool(size: int, device: torch.device) -> Tensor:
    """Return fixed N(0, 1) samples to slice from: new samples would triple the time of a step."""
    return torch.tensor(np.random.default_rng(0).standard_normal(size, np.float32), device=device)


def _get_preceding_examples(signal: Tensor) -> Tensor:
    return signal.roll(1, 0)


class MeasurementModel(NamedTuple):
    """Turns exact signals into readings. `FeedbackConfig` documents `noise` and `delay`."""

    noise: float
    delay: float
    rng: np.random.Generator

    def read_signals(
        self,
        names: Collection[ReadingName],
        layer: LayerActivations,
        apical_input: Tensor,
        is_shared: bool,
    ) -> Readings:
        """Return the "apical" reading and those in `names`.

        `apical_input` is the input in the teaching phase. At the onset, the pathway carries the
        mission field if `is_shared`, and zero otherwise.
        """
        if is_shared:
            onset_input = layer.context_input
        else:
            onset_input = apical_input.new_zeros(()).expand_as(apical_input)
        delayed_input = apical_input.lerp(onset_input, self.delay) if self.delay else apical_input
        readings: Readings = {"apical": self._add_noise(delayed_input)}
        if "onset" in names:
            readings["onset"] = self._measure_at_onset(onset_input, apical_input)
        if "previous" in names:
            readings["previous"] = _get_preceding_examples(readings["apical"])
        if "soma" in names:
            readings["soma"] = self._measure_at_onset(layer.hidden, layer.hidden)
        if "basal" in names:
            basal_input = layer.preactivation - layer.context_input
            readings["basal"] = self._measure_at_onset(basal_input, basal_input)
        if "mission" in names:  # equal in both phases, so a delay does not change it
            readings["mission"] = self._add_noise(layer.mission)
        return readings

    def _measure_at_onset(self, onset_signal: Tensor, teaching_phase_signal: Tensor) -> Tensor:
        """The phase before an onset is the teaching phase of the preceding example."""
        if self.delay:
            preceding_signal = _get_preceding_examples(teaching_phase_signal)
            onset_signal = onset_signal.lerp(preceding_signal, self.delay)
        return self._add_noise(onset_signal)

    def _add_noise(self, signal: Tensor) -> Tensor:
        if not self.noise:
            return signal
        size = signal.numel()
        pool = _get_noise_pool(max(MIN_NOISE_POOL_SIZE, 4 * size), signal.device)
        start = self.rng.integers(len(pool) - size)
        samples = pool[start : start + size].view_as(signal)
        rms = (signal.flatten().dot(signal.flatten()).item() / size) ** 0.5
        return signal.addcmul(samples, signal.new_tensor(self.noise * rms))
