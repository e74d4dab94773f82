"""The interface of a learning rule. Users import it as `topdown.feedback.rules.Rule`."""

from typing import Literal

lazy from torch import Tensor

lazy from topdown.feedback.readings import ReadingName, Readings

MIN_VARIANCE = 1e-8  # regularizes the fits, since a saturated neuron has zero variance


class Rule:
    """The base class of all rules. Every hidden layer has its own instance."""

    shared_wire = True
    """Whether the feedback pathway is shared: a_l = C_l m + t_l if so, and a_l = t_l otherwise."""
    feedback: Literal["transported", "learned", "fixed", "direct"] = "learned"
    """The weights that produce t_l: W itself, a learned Q, a fixed Q, or fixed from the output."""
    reads: tuple[ReadingName, ...] = ()
    """The readings that the rule receives in addition to "apical"."""
    lateral = False
    """Whether a neuron's signal depends on the readings of other neurons in its layer."""
    persistent_tensors: tuple[str, ...] = ()
    """The names of the tensor attributes that outlast an epoch. A resumed run restores them."""
    predictor_ridge = MIN_VARIANCE
    """The regularizer of a least-squares fit. Training sets it from the config."""
    required_activation: str | None = None
    """The only activation for which the rule is defined. None allows every activation."""
    fit_operations = 0
    """The arithmetic operations of `fit`, per neuron and observation."""
    signal_operations = 0
    """The arithmetic operations of `signal`, per neuron and observation."""

    @property
    def needs_fit(self) -> bool:
        """Whether training calls `fit`. By default it does if the subclass overrides `fit`."""
        return type(self).fit is not Rule.fit

    def fit(self, readings: Readings) -> None:
        """Calibrate on forward passes without a teaching signal, in which t_l = 0."""

    def signal(self, readings: Readings) -> Tensor:
        """Return s_l, [example, neuron]."""
        return readings["apical"]

    def update_after_signal(self, readings: Readings, signal: Tensor) -> None:
        """Adapt after `signal` in a training step. Evaluation never calls this method."""
