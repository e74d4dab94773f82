"""The demonstrations of a run: from the PPO expert, the BabyAI bot or a Minari dataset."""

from dataclasses import dataclass

import numpy as np

from topdown.envs.data import DataSplits, load_data_splits
from topdown.envs.missions import generate_start_states
from topdown.envs.rollouts import Episodes, collect_rollouts, replay_actions
from topdown.envs.state import EnvState
from topdown.guidance.config import DatasetConfig, ExpertConfig
from topdown.guidance.models import load_policy
from topdown.record.cache import CacheEntry
from topdown.record.errors import InputError
from topdown.record.files import Checkpoint
from topdown.record.models import Models
from topdown.record.parallel import limit_threads
from topdown.training.seeding import seed_rng

ROLLOUT_BATCH_EPISODES = 1000  # episodes that the expert runs at a time


@dataclass(frozen=True)
class ExpertTeacher:
    """A `teacher` for `load_data_splits`. Equal fields give equal hashes, as its cache needs."""

    config: ExpertConfig
    models: Models
    sampled: bool

    def __call__(self, level: str, split_name: str, seeds: range, cores: int | None) -> Episodes:
        """Return the expert's episodes on the missions of `seeds`, without its failures."""
        starts = generate_start_states(level, seeds, cores)
        expert_digest = self.models.get_digest(self.config)
        entry = CacheEntry(__name__, expert_digest, level, str(seeds), self.sampled)
        arrays = entry.get_or_compute(lambda: self._record_actions(starts, seeds.start)).arrays
        episodes = replay_actions(starts, arrays["actions"], arrays["lengths"])
        solved = episodes.rewards > 0
        if not solved.any():
            raise InputError(
                f"The expert solves no {split_name} mission of {level}: "
                "increase `epochs` in guidance/01_experts."
            )
        return episodes.take(np.flatnonzero(solved))

    def _record_actions(self, starts: EnvState, sampling_seed: int) -> Checkpoint:
        """Return the expert's `actions` [frame] and the `lengths` [episode] of its episodes."""
        policy = load_policy(self.models[self.config])
        indices = np.arange(starts.episode_count)
        actions, lengths = [], []
        with limit_threads(), seed_rng(sampling_seed):
            for offset in range(0, len(indices), ROLLOUT_BATCH_EPISODES):
                batch = starts.take(indices[offset : offset + ROLLOUT_BATCH_EPISODES])
                episodes = collect_rollouts(batch, policy.make_actor(batch.missions, self.sampled))
                actions.append(episodes.frames["actions"])
                lengths.append(episodes.lengths)
        arrays = {"actions": np.concatenate(actions), "lengths": np.concatenate(lengths)}
        return Checkpoint(arrays, {})


def load_demonstrations(
    config: DatasetConfig, models: Models = Models(), cores: int | None = None
) -> DataSplits:
    """Return the training and validation demonstrations, and the missions for rollouts.

    `models` must hold `config.expert`, unless that is None.
    """
    teacher = None
    if config.expert is not None:
        teacher = ExpertTeacher(config.expert, models.select(config.expert), config.sampled)
    return load_data_splits(config.level, config.splits, cores, teacher)
