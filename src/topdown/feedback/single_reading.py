"""Rules that cancel the mission field with one apical reading per example.

The field C_l m spans at most as many dimensions as the mission has tokens. A rule can therefore
predict it from the other neurons' apical inputs, or from a copy of the mission.
"""

lazy import torch
lazy from torch import Tensor

from topdown.feedback.base_rule import MIN_VARIANCE, Rule
lazy from topdown.feedback.readings import ReadingName, Readings

NOISE_EDGE_MARGIN = 1.5  # a component must exceed the largest expected noise eigenvalue by this
MIN_RELATIVE_EIGENVALUE = 1e-7  # below this fraction of the largest, it is rounding error
MAX_ASPECT_RATIO = 0.5  # of neurons to observations, in the estimate of the noise edge
CALIBRATION_BATCH_SIZE = 32
CALIBRATION_PASSES = 4  # over the observations of one fit
ONLINE_RATE = 0.1  # of the delta rule in a training step, relative to the input's squared norm


class Subspace(Rule):
    """s_l = a_l − a_l U Uᵀ, where U spans the field's principal components in all fits so far.

    It also removes the part of t_l that lies in this subspace.
    """

    lateral = True
    persistent_tensors = ("moment_sum", "observation_count")

    def __init__(self) -> None:
        self.moment_sum = torch.zeros((), dtype=torch.float64)
        self.observation_count = torch.zeros(())

    def fit(self, readings: Readings) -> None:
        apical = readings["apical"].double()
        self.moment_sum = self.moment_sum + apical.T @ apical
        self.observation_count = self.observation_count + len(apical)
        eigenvalues, eigenvectors = torch.linalg.eigh(self.moment_sum)  # in ascending order
        # By the Marchenko-Pastur law, the eigenvalues of white noise lie within σ² (1 ± √q)².
        width = apical.shape[1]
        root_ratio = min(width / self.observation_count.item(), MAX_ASPECT_RATIO) ** 0.5
        noise_edge = eigenvalues[0] * ((1 + root_ratio) / (1 - root_ratio)) ** 2
        threshold = max(NOISE_EDGE_MARGIN * noise_edge, MIN_RELATIVE_EIGENVALUE * eigenvalues[-1])
        self.basis = eigenvectors[:, eigenvalues > threshold].float().contiguous()
        self.fit_operations = 2 * width
        self.signal_operations = 4 * self.basis.shape[1]

    def signal(self, readings: Readings) -> Tensor:
        apical = readings["apical"]
        return apical.addmm(apical @ self.basis, self.basis.T, alpha=-1)


class _DeltaRule(Rule):
    """s_l = a_l − ā − (x − x̄) V for the reading x named by `source`, with ΔV ∝ (x − x̄)ᵀ s_l.

    A weight's update is the product of its own input and of its neuron's signal, and so is local.
    """

    source: ReadingName
    persistent_tensors = ("weights", "apical_mean", "source_mean", "fit_count")

    def __init__(self) -> None:
        self.weights, self.apical_mean, self.source_mean, self.fit_count = torch.zeros(4)

    def _get_inputs(self, readings: Readings) -> Tensor:
        inputs = readings[self.source] - self.source_mean
        if self.weights.ndim == 0:  # the first call gives the shape
            self.weights = inputs.new_zeros(inputs.shape[1], readings["apical"].shape[1])
        return inputs

    def signal(self, readings: Readings) -> Tensor:
        inputs = self._get_inputs(readings)
        self.signal_operations = 2 * inputs.shape[1] + 2
        return (readings["apical"] - self.apical_mean).addmm_(inputs, self.weights, alpha=-1)

    def _update_weights(self, inputs: Tensor, signal: Tensor, rate: float) -> None:
        """Dividing by the input's squared norm keeps the step stable for `rate` up to 2."""
        step_size = rate / (inputs.square().sum().item() + MIN_VARIANCE)
        self.weights.addmm_(inputs.T, signal, alpha=step_size)

    def _calibrate(self, readings: Readings) -> None:
        """Learn from observations without a teaching signal. The n-th fit has the rate 1 / n."""
        self.fit_count = self.fit_count + 1
        rate = 1 / self.fit_count.item()
        self.apical_mean = self.apical_mean + rate * (readings["apical"].mean(0) - self.apical_mean)
        self.source_mean = self.source_mean + rate * (
            readings[self.source].mean(0) - self.source_mean
        )
        inputs = self._get_inputs(readings)
        targets = readings["apical"] - self.apical_mean
        self.fit_operations = 4 * CALIBRATION_PASSES * inputs.shape[1]
        for start in CALIBRATION_PASSES * [*range(0, len(inputs), CALIBRATION_BATCH_SIZE)]:
            rows = slice(start, start + CALIBRATION_BATCH_SIZE)
            signal = targets[rows].addmm(inputs[rows], self.weights, alpha=-1)
            self._update_weights(inputs[rows], signal, rate)


class Lateral(_DeltaRule):
    """The local form of `Subspace`: lateral weights predict a_l from the other neurons' a_l.

    They learn only without a teaching signal, which also has low rank and would be cancelled too.
    """

    source = "apical"
    lateral = True

    def fit(self, readings: Readings) -> None:
        self._calibrate(readings)

    def _update_weights(self, inputs: Tensor, signal: Tensor, rate: float) -> None:
        super()._update_weights(inputs, signal, rate)
        self.weights.fill_diagonal_(0)  # a neuron's own reading would predict its noise and t_l


class Interneuron(_DeltaRule):
    """s_l = a_l − m V: interneurons carry a copy of the mission, and V starts at zero."""

    source = "mission"
    reads = ("mission",)

    def update_after_signal(self, readings: Readings, signal: Tensor) -> None:
        inputs = self._get_inputs(readings)
        self._update_weights(inputs, signal, ONLINE_RATE)
        self.signal_operations += 2 * inputs.shape[1]


class CalibratedInterneuron(Interneuron):
    """`Interneuron`, which also learns without a teaching signal, and so cancels from the start."""

    def fit(self, readings: Readings) -> None:
        self._calibrate(readings)
