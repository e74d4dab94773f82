"""Kills, damaged files and a full disk. `test_crashes.py` stops whole stages."""

import resource
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest
from helpers import run_python, wait_until

from topdown.feedback import training
from topdown.feedback.config import FeedbackConfig
from topdown.record import files, sharing
from topdown.record.cache import CacheEntry
from topdown.record.parallel import parallel_map

SPLITS = {"train_episodes": 60, "validation_episodes": 10, "rollout_episodes": 5}
CONFIG = FeedbackConfig(
    level="BabyAI-GoToObjS6-v1", splits=SPLITS, rule="sdil", seed=7, width=64, epochs=3
)

# Kills itself halfway through the second write of its resume state.
KILLED_SCRIPT = f"""
import os
from safetensors.numpy import save
from topdown.feedback.config import FeedbackConfig
from topdown.feedback.training import train_network
from topdown.record import files
from topdown.training import loop

def save_file(arrays, path, header, checkpoints=[]):
    data = save(arrays, header)
    checkpoints += [path] * path.parent.name.endswith("training")
    with open(path, "wb") as file:
        file.write(data[: len(data) // 2] if len(checkpoints) == 2 else data)
    if len(checkpoints) == 2:
        os.kill(os.getpid(), 9)

files.save_file = save_file
loop.CHECKPOINT_SECONDS = 0
train_network(FeedbackConfig(**{CONFIG.to_dict()}))
"""


@pytest.fixture
def expected_weights(fresh_cache):
    weights = training.train_network(CONFIG).arrays
    fresh_cache()
    return weights


@contextmanager
def limit_file_size(size):
    """Make writes beyond `size` bytes fail, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_run_resumes_after_kill_during_write_and_after_truncation(expected_weights):
    assert run_python("-c", KILLED_SCRIPT).returncode == -9
    entry = CacheEntry(training.__name__, CONFIG.to_dict())
    checkpoint = entry.resume_path.read_bytes()
    assert len(entry.read_resume_state().metadata["epochs"]) == 1 and any(
        entry.path.parent.glob("*.partial")
    )
    for size in (len(checkpoint), len(checkpoint) - 1, 100, 0):
        entry.path.unlink(missing_ok=True)
        entry.resume_path.write_bytes(checkpoint[:size])
        np.testing.assert_equal(training.train_network(CONFIG).arrays, expected_weights)


def test_full_disk_leaves_no_partial_cache_file(expected_weights):
    with pytest.raises(OSError, match=r"too large.*\.safetensors"), limit_file_size(100_000):
        training.train_network(CONFIG)
    assert not any(CacheEntry(training.__name__).path.parent.iterdir())
    np.testing.assert_equal(training.train_network(CONFIG).arrays, expected_weights)


def test_checkpoint_has_the_permissions_of_other_files(tmp_path):
    files.Checkpoint({"weight": np.ones(2)}, {}).write(tmp_path / "model.safetensors")
    (tmp_path / "other").touch()
    assert len({path.stat().st_mode for path in tmp_path.iterdir()}) == 1


def test_sharing_job_defers_locked_run_and_survives_lock_holder(tmp_path, monkeypatch):
    monkeypatch.setenv(sharing.ENVIRONMENT_VARIABLE, "1")
    hold_lock = f"lambda _: (open({str(tmp_path / 'held')!r}, 'w'), input())"
    script = (
        f"from topdown.record.sharing import call_with_lock; call_with_lock({hold_lock}, True, 1)"
    )
    order = []

    def run_job(job):
        order.append(job)
        if job == 2:
            lock_holder.kill()
        return 10 * job

    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE) as lock_holder:
        wait_until((tmp_path / "held").exists)
        assert parallel_map(run_job, [0, 1, 2], "jobs", cores=1) == [0, 10, 20]
    assert order == [0, 2, 1]
