"""Estimates of a run's peak memory, with which an oversized run is refused before it starts."""

from topdown.guidance.config import ExpertConfig, ImitationConfig
from topdown.nn.encoders import estimate_trunk_bytes
from topdown.record.parameters import check_memory

DEMONSTRATION_LENGTH = 12  # frames; about the mean on PutNextLocal
FLOAT_BYTES = 4
FRAME_BYTES = 400  # an observation with its action, and the copy that sorts it by episode
TRACE_BYTES = 120  # a gated learner's outputs on one frame, and their copies in a checkpoint


def check_expert_memory(config: ExpertConfig) -> None:
    """Raise `InputError` if PPO would exceed the memory limit when no episode ends early."""
    step_limit = max(stage.step_limit for stage in config.curriculum)
    batch_episodes = min(config.batch_episodes, config.episodes_per_iteration)
    network_bytes = estimate_trunk_bytes(
        config.architecture, batch_episodes, batch_episodes * step_limit
    )
    check_memory(
        network_bytes + FRAME_BYTES * config.episodes_per_iteration * step_limit,
        f"architecture ({config.architecture}), batch_episodes={config.batch_episodes}, "
        f"episodes_per_iteration={config.episodes_per_iteration} and step_limit={step_limit}",
    )


def check_imitation_memory(config: ImitationConfig) -> None:
    """Raise `InputError` if the networks, the data and the traces would exceed the memory limit."""
    splits = config.data.splits
    batch_episodes = min(config.batch_episodes, splits.train_episodes)
    network_bytes = sum(
        estimate_trunk_bytes(
            run.architecture, batch_episodes, batch_episodes * DEMONSTRATION_LENGTH
        )
        for run in (config, config.guide)
        if run is not None
    )
    episode_count = splits.train_episodes + splits.validation_episodes + splits.rollout_episodes
    data_bytes = FRAME_BYTES * DEMONSTRATION_LENGTH * episode_count
    if config.guide and config.has_frozen_guide:  # its representation of every training frame
        frame_count = DEMONSTRATION_LENGTH * splits.train_episodes
        data_bytes += FLOAT_BYTES * config.guide.architecture.memory * frame_count
    traced_epochs = config.epochs if config.kind in ("gated", "alone") else 1
    trace_bytes = TRACE_BYTES * DEMONSTRATION_LENGTH * splits.validation_episodes * traced_epochs
    check_memory(
        network_bytes + data_bytes + trace_bytes,
        f"architecture ({config.architecture}), batch_episodes={config.batch_episodes}, "
        f"epochs={config.epochs}, {splits.train_episodes} demonstrations and "
        f"validation_episodes={splits.validation_episodes}",
    )
