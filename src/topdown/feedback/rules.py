"""Learning rules: how a hidden layer computes its learning signal s_l from its readings.

Notation for hidden layer l: h_l is its activity, C_l m the mission field, t_l the teaching signal,
and a_l the apical input. Its error is δ_l = s_l ⊙ (1 − h_l²) under tanh. `readings.py` defines
the readings, and docs/extending.md shows how to add a rule.
"""

from typing import Annotated

lazy import torch
lazy from torch import Tensor

from topdown.feedback.base_rule import MIN_VARIANCE
from topdown.feedback.base_rule import Rule as Rule
from topdown.feedback.single_reading import CalibratedInterneuron, Interneuron, Lateral, Subspace
from topdown.record.parameters import make_name_validator
from topdown.record.plugins import resolve_class
lazy from topdown.feedback.readings import ReadingName, Readings

MIN_NORM = 1e-30
MAX_INVERTED_ACTIVITY = 0.9999  # keeps atanh finite


# The four rules of the protocol.


class CleanKolenPollack(Rule):
    """Kolen-Pollack (KP) learning on a separate pathway: s_l = t_l = δ_(l+1) Q_(l+1).

    The reciprocal weights Q receive the same update and decay as W, and so converge to W.
    """

    shared_wire = False


class Backprop(CleanKolenPollack):
    """s_l = δ_(l+1) W_(l+1), which gives the exact gradient."""

    feedback = "transported"


class RawShared(Rule):
    """KP on the shared pathway, without correction: s_l = a_l = C_l m + t_l."""


class SDIL(Rule):
    """s_l = a_l − P_l(h_l). The protocol does not expand the name.

    P_l is each neuron's affine least-squares prediction of the mission field from `reads`.
    """

    reads: tuple[ReadingName, ...] = ("soma",)
    fit_operations = 8  # two means, two subtractions, two products and their sums
    signal_operations = 3

    def fit(self, readings: Readings) -> None:
        means = {name: values.mean(0) for name, values in readings.items()}
        targets = readings["apical"] - means["apical"]  # [example, neuron]
        # [input, example, neuron]
        inputs = torch.stack([readings[name] - means[name] for name in self.reads])
        # [neuron, input, input]
        input_covariance = (inputs[:, None] * inputs).mean(2).permute(2, 0, 1)
        target_covariance = (inputs * targets).mean(1).T  # [neuron, input]
        ridge = self.predictor_ridge * torch.eye(len(inputs), device=inputs.device)
        slopes, _ = torch.linalg.solve_ex(
            input_covariance.double() + ridge, target_covariance.double()
        )
        self.slopes = dict(zip(self.reads, slopes.float().T.contiguous(), strict=True))
        mean_prediction = sum(self.slopes[name] * means[name] for name in self.reads)
        self.intercept = means["apical"] - mean_prediction

    def signal(self, readings: Readings) -> Tensor:
        residual = readings["apical"] - self.intercept
        for name, slope in self.slopes.items():
            residual.addcmul_(slope, readings[name], value=-1)
        return residual


# Controls.


class FeedbackAlignment(CleanKolenPollack):
    """Clean KP with a fixed random Q (Lillicrap et al. 2016)."""

    feedback = "fixed"


class DirectFeedbackAlignment(CleanKolenPollack):
    """t_l = δ_out B_l, with B_l fixed and random (Nøkland 2016)."""

    feedback = "direct"


class NormMatched(SDIL):
    """The raw apical input, rescaled for each example to the norm of SDIL's signal."""

    lateral = True
    signal_operations = 8

    def signal(self, readings: Readings) -> Tensor:
        target_norm = super().signal(readings).norm(dim=1, keepdim=True)
        raw_norm = readings["apical"].norm(dim=1, keepdim=True)
        return readings["apical"] * (target_norm / raw_norm.clamp(min=MIN_NORM))


class MeanOnly(Rule):
    """s_l = a_l − each neuron's mean mission field: SDIL with its slope fixed at zero."""

    fit_operations = 1
    signal_operations = 1

    def fit(self, readings: Readings) -> None:
        self.mean = readings["apical"].mean(0)

    def signal(self, readings: Readings) -> Tensor:
        return readings["apical"] - self.mean


# Rules that predict the mission field. Their prediction error remains in s_l.


class SomaAndBasal(SDIL):
    """SDIL with the basal input as a second regressor."""

    reads = ("soma", "basal")
    fit_operations = 18
    signal_operations = 5


class Online(SDIL):
    """SDIL, refitted on each training batch, whose apical input includes the teaching signal."""

    needs_fit = False
    fit_operations = 0
    signal_operations = 11

    def signal(self, readings: Readings) -> Tensor:
        self.fit(readings)
        return super().signal(readings)


class Homeostatic(Online):
    """s_l = a_l − P_l(h_l) − strength · h_l. The last term counteracts saturation."""

    strength = 0.003

    def signal(self, readings: Readings) -> Tensor:
        return super().signal(readings).sub_(readings["soma"], alpha=self.strength)


# Rules that recover the mission field. With exact readings they are equivalent to clean KP.


class Inverse(Rule):
    """s_l = a_l − (atanh h_l − basal input): the forward equation, solved for the mission field."""

    reads = ("soma", "basal")
    required_activation = "tanh"
    signal_operations = 4

    def signal(self, readings: Readings) -> Tensor:
        activity = readings["soma"].clamp(-MAX_INVERTED_ACTIVITY, MAX_INVERTED_ACTIVITY)
        return readings["apical"] + readings["basal"] - activity.atanh()


class Onset(Rule):
    """s_l = a_l − the apical input at the example's onset. This needs two phases per example."""

    reads: tuple[ReadingName, ...] = ("onset",)
    signal_operations = 1

    def signal(self, readings: Readings) -> Tensor:
        return readings["apical"] - readings["onset"]


class Unlagged(Onset):
    """The onset rule, corrected for delay: it also subtracts a fitted k · (onset − previous)."""

    reads = ("onset", "previous")
    fit_operations = 8
    signal_operations = 4

    def fit(self, readings: Readings) -> None:
        # Each product pairs readings with independent noise, so that noise does not attenuate k.
        residual = super().signal(readings)
        onset_change = readings["onset"] - readings["previous"]
        mean_apical = readings["apical"].mean(0)
        numerator = (residual * (mean_apical - readings["previous"])).mean(0)
        denominator = (onset_change * (readings["apical"] - mean_apical)).mean(0)
        self.delay_coefficient = numerator / denominator.clamp(min=MIN_VARIANCE)

    def signal(self, readings: Readings) -> Tensor:
        residual = super().signal(readings)
        return residual.addcmul_(self.delay_coefficient, readings["previous"] - readings["onset"])


RULES: frozendict[str, type[Rule]] = frozendict(
    {
        "bp": Backprop,
        "clean_kp": CleanKolenPollack,
        "raw_shared": RawShared,
        "sdil": SDIL,
        "fa": FeedbackAlignment,
        "dfa": DirectFeedbackAlignment,
        "norm_matched": NormMatched,
        "mean_only": MeanOnly,
        "soma_basal": SomaAndBasal,
        "online": Online,
        "homeostatic": Homeostatic,
        "inverse": Inverse,
        "onset": Onset,
        "unlagged": Unlagged,
        "subspace": Subspace,
        "lateral": Lateral,
        "interneuron": Interneuron,
        "calibrated_interneuron": CalibratedInterneuron,
    }
)


def get_rule_class(name: str) -> type[Rule]:
    """Return the class for a key of `RULES` or a `module:Class` reference."""
    return resolve_class(name, RULES, Rule)


RuleName = Annotated[str, make_name_validator(get_rule_class)]
