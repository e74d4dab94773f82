"""The guidance models and losses, against closed forms and the equations of Kolb et al. (2019)."""

import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.distributions import Categorical
from torch.nn.utils import parameters_to_vector
from torch.testing import assert_close

from topdown.envs.tokenizer import build_vocabulary
from topdown.guidance.config import ImitationConfig
from topdown.guidance.demonstrations import load_demonstrations
from topdown.guidance.evaluation import evaluate_frames
from topdown.guidance.models import GuidedPolicy, load_policy
from topdown.guidance.training import ImitationUpdater
from topdown.nn.batching import Batcher
from topdown.nn.encoders import PUBLISHED_ARCHITECTURE, Architecture
from topdown.record.errors import InputError
from topdown.training.seeding import seed_rng

SPLITS = {"train_episodes": 40, "validation_episodes": 10, "rollout_episodes": 10}
DATA = {"level": "BabyAI-PutNextLocal-v0", "splits": SPLITS, "expert": None}
ARCHITECTURE = Architecture(channels=8, mission=8, features=16, memory=16, encoder=8)
GUIDE = ImitationConfig(kind="guide", data=DATA, seed=0, epochs=1, architecture=ARCHITECTURE)
CONFIG = GUIDE.replace(kind="gated", guide=GUIDE, price=0.3)


def make_updater(kind="gated", **changes):
    guide = GUIDE if kind in ("guided", "gated") else None
    config = CONFIG.replace(kind=kind, guide=guide, **changes)
    episodes = load_demonstrations(CONFIG.data).train
    return ImitationUpdater(config, build_vocabulary(episodes.starts.missions))


def make_full_batch(episodes, vocabulary):
    return Batcher(episodes, vocabulary).make_batch(np.arange(len(episodes)))


def make_training_batch(model):
    """Return all training episodes as one batch, and its target actions."""
    episodes = load_demonstrations(CONFIG.data).train
    batch = make_full_batch(episodes, model.vocabulary)
    return batch, torch.tensor(episodes.frames["actions"][batch.rows])


@pytest.mark.parametrize("trunk", ["compact", "convolutional"])
@pytest.mark.parametrize(("gate_bias", "is_open"), [(-50, False), (50, True)])
def test_guide_affects_logits_only_through_open_gate(trunk, gate_bias, is_open):
    updater = make_updater(gate_bias=gate_bias, architecture=ARCHITECTURE.replace(trunk=trunk))
    model = updater.model
    batch, actions = make_training_batch(model)
    channel_parameters = [*model.guide.parameters(), *model.encoder.parameters()]

    updater.compute_loss(batch, actions).backward()
    assert any(parameter.grad.any() for parameter in channel_parameters) == is_open

    model.eval()
    with torch.no_grad(), seed_rng(1):
        original_logits = model.compute_logits(model.compute_inputs(batch))
        for parameter in channel_parameters:
            parameter.normal_()
        perturbed_logits = model.compute_logits(model.compute_inputs(batch))
    assert torch.equal(perturbed_logits, original_logits) != is_open


def test_gate_gradient_is_straight_through_and_includes_price():
    updater = make_updater(gate_bias=0.05)
    model = updater.model.eval()
    batch, actions = make_training_batch(model)
    loss = updater.compute_loss(batch, actions)
    (bias_gradient,) = torch.autograd.grad(loss, model.gate[2].bias)

    inputs = model.compute_inputs(batch)
    representation = inputs.representation.detach()
    encoded_message = inputs.encoded_message.detach()
    probability = nn.Sequential(*model.gate)(representation).sigmoid().detach()
    gate = (probability > 0.5).float().requires_grad_()
    logits = model.policy(torch.cat([representation, gate * encoded_message], dim=1))
    reference_loss = nn.functional.cross_entropy(logits, actions) + CONFIG.price * gate.mean()
    (gate_gradient,) = torch.autograd.grad(reference_loss, gate)
    assert_close(bias_gradient, (gate_gradient * probability * (1 - probability)).sum(0))


def compute_branch_losses(model, batch, actions):
    """Return the gate's probability, and the cross-entropy and entropy when open and when shut."""
    inputs = model.compute_inputs(batch)
    probability = nn.Sequential(*model.gate)(inputs.representation).sigmoid()[:, 0]
    policies = [
        Categorical(logits=model.policy(torch.cat([inputs.representation, message], dim=1)))
        for message in (inputs.encoded_message, torch.zeros_like(inputs.encoded_message))
    ]
    losses = torch.stack([-policy.log_prob(actions) for policy in policies])
    return probability, losses, torch.stack([policy.entropy() for policy in policies])


def assert_same_loss_and_gradient(model, loss, expected):
    assert_close(loss, expected)
    parameters = [*model.trunk.parameters(), *model.policy.parameters(), *model.gate.parameters()]
    assert_close(
        *(torch.autograd.grad(value, parameters, retain_graph=True) for value in (loss, expected))
    )


def test_exact_loss_is_the_expectation_over_the_gate():
    updater = make_updater(gate_gradient="exact", entropy_bonus=0.2, gate_bias=0.4)
    model = updater.model.eval()
    batch, actions = make_training_batch(model)
    probability, losses, entropies = compute_branch_losses(model, batch, actions)
    costs = losses - 0.2 * entropies + torch.tensor([[CONFIG.price], [0]])
    expected = (torch.stack([probability, 1 - probability]) * costs).sum(0).mean()
    assert_same_loss_and_gradient(model, updater.compute_loss(batch, actions), expected)


def test_auxiliary_losses_add_the_forced_branches():
    updater = make_updater()
    model = updater.model.eval()
    batch, actions = make_training_batch(model)
    _, (open_losses, shut_losses), _ = compute_branch_losses(model, batch, actions)
    expected = updater.compute_loss(batch, actions) + (2 * shut_losses + 0.3 * open_losses).mean()
    updater.config = updater.config.replace(unguided_weight=2, guided_weight=0.3)
    assert_same_loss_and_gradient(model, updater.compute_loss(batch, actions), expected)


@pytest.mark.parametrize("clip_gradient", [True, False])
def test_first_step_follows_adam_with_the_configured_epsilon(clip_gradient):
    updater = make_updater(kind="alone", epsilon=0.5, clip_gradient=clip_gradient)
    parameters = list(updater.model.parameters())
    initial_values = parameters_to_vector(parameters).detach()
    updater.optimizer.step(3 * parameters_to_vector(parameters).sum())
    gradient = len(initial_values) ** -0.5 if clip_gradient else 3
    expected = initial_values - CONFIG.learning_rate * gradient / (gradient + 0.5)
    assert_close(parameters_to_vector(parameters), expected, rtol=0, atol=1e-6)


def test_marginal_loss_sums_over_all_messages():
    updater = make_updater(kind="guide", method="marginal")
    model = updater.model
    batch, actions = make_training_batch(model)
    representation = model.guide.trunk(batch)
    message_probabilities = model.guide.compute_log_probabilities(representation).exp()
    action_probabilities = message_probabilities @ model.policy(model.encoder()).softmax(1)
    expected_loss = nn.functional.nll_loss(action_probabilities.log(), actions)
    assert len(model.encoder().unique(dim=0)) == 9
    assert_close(updater.compute_loss(batch, actions), expected_loss)


@pytest.mark.parametrize("seed", range(3))
def test_anchored_listener_has_message_for_every_action(seed):
    model = make_updater(kind="guide", seed=seed).model
    listener_policy = model.policy(model.encoder()).softmax(1)  # [message, action]
    assert (listener_policy.amax(0) > 0.6).all()


@pytest.mark.parametrize("trunk", ["compact", "convolutional"])
@pytest.mark.parametrize("kind", ["alone", "guide", "guided", "gated"])
def test_stepwise_actor_matches_batched_evaluation(kind, trunk):
    model = make_updater(kind=kind, architecture=ARCHITECTURE.replace(trunk=trunk)).model
    with torch.no_grad(), seed_rng(2):  # large weights make the actions depend on the inputs
        for parameter in model.parameters():
            if parameter.ndim > 1:
                parameter.normal_(std=0.5)
            else:
                parameter.normal_(mean=0.1, std=0)
    episodes = load_demonstrations(CONFIG.data).validation
    batch = make_full_batch(episodes, model.vocabulary)
    expected = evaluate_frames(model, [batch], episodes.frames["actions"])

    actor = model.make_actor(episodes.starts.missions)
    distinct_actions = set()
    for step in range(episodes.lengths.max()):
        active_indices = np.flatnonzero(episodes.lengths > step)
        rows = episodes.first_frames[active_indices] + step
        outputs = actor({"image": episodes.frames["image"][rows]}, active_indices)
        expected_asked = expected["asked"][rows] if kind == "gated" else kind != "alone"
        assert np.array_equal(outputs["actions"], expected["action"][rows])
        assert (outputs["asked"] == expected_asked).all()
        distinct_actions.update(outputs["actions"])
    assert kind == "guide" or len(distinct_actions) > 1


def test_published_architecture_has_published_shapes():
    with torch.device("meta"):
        model = GuidedPolicy("guided", PUBLISHED_ARCHITECTURE, ["?"])
    assert model.trunk.memory.weight_ih.shape == (4 * 2048, 256)
    assert model.policy[0].weight.shape == (64, 2048 + 512)


def test_batch_norm_receives_each_frame_once():
    updater = make_updater(architecture=ARCHITECTURE.replace(trunk="convolutional"))
    episodes = load_demonstrations(CONFIG.data).train
    batch = Batcher(episodes, updater.model.vocabulary).make_batch(np.arange(7))
    layers = [layer for layer in updater.model.modules() if isinstance(layer, nn.BatchNorm2d)]
    row_counts = []
    for layer in layers:
        layer.register_forward_pre_hook(lambda _, inputs: row_counts.append(len(inputs[0])))
    updater.step(batch, episodes.frames["actions"])
    frame_count = episodes.lengths[:7].sum()
    assert sorted(batch.rows) == list(range(frame_count))
    # Five layers in each of two trunks. test_convolutions covers the first, which runs on windows.
    assert row_counts == [frame_count] * 10


def test_loading_a_policy_leaves_random_generators_unchanged(monkeypatch):
    checkpoint = make_updater().model.to_checkpoint()
    for name in ("manual_seed", "manual_seed_all"):
        monkeypatch.setattr(torch.cuda, name, lambda _: pytest.fail("CUDA was reseeded"))
    torch_state, python_state = torch.get_rng_state(), random.getstate()
    load_policy(checkpoint)
    assert torch.equal(torch.get_rng_state(), torch_state)
    assert random.getstate() == python_state


@pytest.mark.parametrize(
    ("kind", "guide"),
    [("guided", None), ("gated", None), ("gated", CONFIG), ("alone", GUIDE), ("guide", GUIDE)],
)
def test_config_needs_a_guide_exactly_if_it_receives_messages(kind, guide):
    with pytest.raises(InputError, match="`guide`"):
        ImitationConfig(kind=kind, guide=guide, data=DATA, seed=0, epochs=1)
    with pytest.raises(InputError, match="`guide`"):
        CONFIG.replace(kind=kind, guide=guide)
