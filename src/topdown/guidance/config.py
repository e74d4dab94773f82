"""Configs of this study's runs: the PPO expert, the demonstrations and imitation learning."""

from typing import Annotated, Any, Literal

from pydantic import Field

from topdown.envs.levels import Level
from topdown.envs.splits import Splits
from topdown.nn.encoders import Architecture
from topdown.record.errors import InputError
from topdown.record.parameters import (
    Device,
    EpochCount,
    FiniteFloat,
    Fraction,
    NonNegativeFloat,
    NonNegativeInt,
    Parameters,
    Percent,
    PositiveFloat,
    PositiveInt,
    StepCount,
)
from topdown.training.optimizer import DEFAULT_EPSILON, OptimizerField
from topdown.training.ppo import CurriculumConfig, CurriculumStage

PolicyKind = Literal["alone", "guide", "guided", "gated"]
GuideMethod = Literal["anchored", "marginal", "gumbel"]
GateGradient = Literal["straight_through", "exact"]
GateBias = Annotated[FiniteFloat, Field(ge=-1e6, le=1e6)]


class ExpertCurriculumStage(CurriculumStage):
    epochs: EpochCount
    """Epochs on this level, each of ten PPO iterations."""
    step_limit: StepCount
    """Number of steps after which a training episode is truncated."""


class ExpertConfig(CurriculumConfig[ExpertCurriculumStage]):
    """One PPO run that trains an expert from random weights."""

    splits: Splits
    """The training missions of each curriculum level, and the validation missions."""
    architecture: Architecture = Architecture()
    """The trunk type and the layer widths."""
    optimizer: OptimizerField = "adam"
    """The optimizer: "adam", "adamw", "rmsprop" or "sgd"."""


class DatasetConfig(Parameters):
    """The demonstrations that a run imitates."""

    level: Level
    """The Gymnasium id of the level."""
    splits: Splits
    """The mission seeds of each split."""
    expert: ExpertConfig | None
    """The expert that demonstrates. None selects the bot, or the level's dataset in `splits`."""
    sampled: bool = False
    """Whether the expert samples its actions, or takes the most probable one."""

    @property
    def teacher(self) -> str:
        """The source of the training demonstrations: "expert", "dataset" or "bot"."""
        if self.expert is not None:
            return "expert"
        return "dataset" if self.splits.get_dataset(self.level) else "bot"


class GateLoss(Parameters):
    """How a gated learner is trained. The defaults are the method of Kolb et al. (2019)."""

    gate_gradient: GateGradient = "straight_through"
    """The estimator, or "exact": the expected loss of a gate that opens with its probability."""
    unguided_weight: NonNegativeFloat = 0
    """Weight of an auxiliary loss: the policy's loss with the gate forced shut."""
    guided_weight: NonNegativeFloat = 0
    """Weight of an auxiliary loss: the policy's loss with the gate forced open."""


class ImitationConfig(GateLoss):
    """One imitation learning run, of a guide or of a learner."""

    kind: PolicyKind
    """A guide, or a learner that receives messages never, always (guided) or on request (gated)."""
    data: DatasetConfig
    """The demonstrations."""
    seed: NonNegativeInt
    """Seed of the initial weights, the minibatch order and the message samples."""
    epochs: EpochCount
    """Passes over the training demonstrations."""
    batch_episodes: PositiveInt = 128
    """Minibatch size, in episodes."""
    learning_rate: PositiveFloat = 2e-3
    """The initial learning rate for the weights that are not pretrained."""
    decay_share: Fraction = 0.5
    """Final fraction of training over which the learning rates decay linearly to zero."""
    architecture: Architecture = Architecture()
    """The trunk type and the layer widths."""
    optimizer: OptimizerField = "adam"
    """The optimizer: "adam", "adamw", "rmsprop" or "sgd"."""
    epsilon: PositiveFloat = DEFAULT_EPSILON
    """The constant in the denominator of an adaptive optimizer's update."""
    clip_gradient: bool = True
    """Whether the gradient's norm is clipped at 1."""
    entropy_bonus: NonNegativeFloat = 0
    """Learners only: the weight of the policy's entropy, which is subtracted from the loss."""
    device: Device = "cpu"
    """The torch device to train on."""
    method: GuideMethod = "anchored"
    """Guides only: the pretraining loss and the initialization of the listener."""
    attempt: NonNegativeInt = 0
    """Guides only: the number of restarts so far. Each attempt has its own initial weights."""
    guide: ImitationConfig | None = None
    """Guided and gated learners only: the run that pretrains the guide."""
    guide_learning_rate: NonNegativeFloat = 1e-4
    """Guided and gated learners only: the guide's initial learning rate. 0 freezes the guide."""
    price: NonNegativeFloat = 0
    """Gated learners only: the penalty λ per request, in nats."""
    gate_bias: GateBias = 0
    """Gated learners only: the initial bias of the gate's output logit."""

    def __init__(self, **values: Any) -> None:
        # In a validator, pydantic would convert the InputError to a ValidationError.
        super().__init__(**values)
        needs_guide = self.kind in ("guided", "gated")
        if needs_guide and (self.guide is None or self.guide.kind != "guide"):
            raise InputError(f"kind={self.kind!r} needs `guide`: a config with kind='guide'.")
        if not needs_guide and self.guide is not None:
            raise InputError(f"kind={self.kind!r} uses no pretrained guide: set `guide` to None.")

    @property
    def has_frozen_guide(self) -> bool:
        return self.guide is not None and self.guide_learning_rate == 0

    @property
    def seed_key(self) -> tuple[int, int, int]:
        """The run's key for `seed_rng`.

        Learners with equal `seed` share it, and therefore their minibatches. A guide's key is
        different, so that no learner starts from the initial weights of its guide.
        """
        return self.seed, int(self.kind == "guide"), self.attempt


class RestartRule(Parameters):
    """When a guide counts as collapsed, and how often it is retrained from new weights."""

    common_share: Percent
    """Share of the validation frames, in percent, from which an action counts as common."""
    min_recall: Percent
    """A guide has collapsed if its recall of a common action, in percent, is below this."""
    max_restarts: Annotated[NonNegativeInt, Field(le=1000)]
    """Maximum number of attempts after the first."""
