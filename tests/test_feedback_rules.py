"""The learning rules, checked against autograd, closed-form results and each other."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from topdown.envs.data import load_data_splits
from topdown.envs.levels import ACTIONS
from topdown.envs.rollouts import collect_rollouts
from topdown.envs.tokenizer import build_vocabulary
from topdown.feedback.config import FeedbackConfig
from topdown.feedback.evaluation import measure_layer_diagnostics, measure_leakage
from topdown.feedback.inputs import FrameDataset, InputEncoder
from topdown.feedback.kernels import NO_FRAME, OneHotBatch, apply_weights, compute_weight_update
from topdown.feedback.local_trainer import LocalRuleTrainer
from topdown.feedback.readings import LayerActivations, MeasurementModel
from topdown.feedback.reference import AutogradBaseline
from topdown.feedback.rules import RULES, SDIL
from topdown.feedback.training import run_epochs

BATCH_SIZE = 64
CONFIG = FeedbackConfig(
    level="BabyAI-PickupLoc-v0",
    splits={"train_episodes": 100, "validation_episodes": 20, "rollout_episodes": 20},
    rule="bp",
    seed=1,
    width=64,
    hidden_layers=3,
    epochs=1,
)


def load_data():
    return load_data_splits(CONFIG.level, CONFIG.splits)


def make_trainer_and_batches(**changes):
    """Return a trainer and six batches. Its predictors are fitted on the first batch."""
    episodes = load_data().train
    trainer = LocalRuleTrainer(CONFIG.replace(**changes), episodes.starts.missions)
    dataset = FrameDataset(episodes, trainer.network.encoder)
    batch_indices = np.random.default_rng(0).integers(len(dataset), size=(6, BATCH_SIZE))
    batches = [dataset[indices] for indices in batch_indices]
    trainer.fit_predictors(batches[0].basal, batches[0].bags)
    return trainer, batches


def train_on_batches(trainer, batches):
    """Take one step per batch, and return the weights and the biases."""
    for batch in batches:
        trainer.step(batch)
    return trainer.network.weights + trainer.network.biases


def train_weights(**changes):
    return train_on_batches(*make_trainer_and_batches(**changes))


def run_forward(trainer, batch):
    return trainer.network(batch.basal, batch.bags)


def compute_updates(trainer, batch):
    return trainer.compute_updates(batch, run_forward(trainer, batch), trainer.rules)


def to_dense_tensors(batch):
    return batch.basal.to_dense(), torch.tensor(batch.bags), torch.tensor(batch.actions)


def compute_output_error(logits, actions):
    return torch.eye(len(ACTIONS))[actions] - logits.softmax(1)


@pytest.mark.parametrize(("depth", "history"), [(1, 1), (2, 1), (4, 1), (2, 8)])
def test_bp_matches_autograd_with_sgd(depth, history):
    trainer, batches = make_trainer_and_batches(
        hidden_layers=depth, history=history, weight_decay=0.01
    )
    baseline = AutogradBaseline(trainer.network, trainer.config)
    for batch in batches:
        baseline.step(*to_dense_tensors(batch))
    expected = [weight.T for weight in baseline.weights] + list(baseline.biases)
    assert_close(train_on_batches(trainer, batches), expected, atol=2e-6, rtol=0)


def test_kp_equals_bp_when_reciprocal_weights_equal_forward_weights():
    trainer, batches = make_trainer_and_batches(rule="clean_kp")
    forward_weights = trainer.network.weights[1:]
    for reciprocal, forward in zip(trainer.reciprocal_weights, forward_weights, strict=True):
        reciprocal.copy_(forward)
    assert_close(train_on_batches(trainer, batches), train_weights(rule="bp"), atol=0, rtol=0)


@pytest.mark.parametrize("rule", ["clean_kp", "raw_shared", "sdil"])
def test_reciprocal_weights_converge_only_through_weight_decay(rule):
    """W and Q receive the same updates, so W − Q shrinks by a known factor unless Q is copied."""
    trainer, batches = make_trainer_and_batches(rule=rule, weight_decay=0.5)
    config = trainer.config
    pairs = list(zip(trainer.network.weights[1:], trainer.reciprocal_weights, strict=True))
    for forward, reciprocal in pairs:
        assert abs(np.corrcoef(forward.flatten(), reciprocal.flatten())[0, 1]) < 0.2
    initial_differences = [forward - reciprocal for forward, reciprocal in pairs]
    factor, velocity = 1.0, 0.0
    for batch in batches:
        trainer.step(batch)
        velocity = config.momentum * velocity - config.weight_decay * factor
        factor += config.learning_rate * velocity
    expected = [factor * difference for difference in initial_differences]
    assert_close([forward - reciprocal for forward, reciprocal in pairs], expected)


@pytest.mark.parametrize("rule", ["raw_shared", "sdil"])
def test_shared_pathway_equals_clean_kp_at_zero_context_gain(rule):
    expected = train_weights(rule="clean_kp", context_gain=0)
    assert_close(train_weights(rule=rule, context_gain=0), expected, atol=0, rtol=0)


@pytest.mark.parametrize("rule", ["clean_kp", "raw_shared", "sdil"])
def test_updates_match_protocol_equations(rule):
    """Single letters are the protocol's symbols, and their digit is the layer number."""
    trainer, (fit_batch, batch, *_) = make_trainer_and_batches(rule=rule, hidden_layers=2)
    w1, w2, w3 = trainer.network.weights
    c1, c2 = trainer.network.projections
    q2, q3 = trainer.reciprocal_weights

    def compute_hidden(x, m):
        h1 = torch.tanh(x @ w1 + m @ c1)
        return h1, torch.tanh(h1 @ w2 + m @ c2)

    def compute_residual(context, hidden, fit_context, fit_hidden):
        """Return s − t: the part of the mission field that remains in the learning signal."""
        if rule == "clean_kp":
            return 0
        if rule == "raw_shared":
            return context
        fits = [np.polyfit(fit_hidden[:, i], fit_context[:, i], 1) for i in range(CONFIG.width)]
        slope, intercept = torch.tensor(np.array(fits)).float().T
        return context - (slope * hidden + intercept)

    fit_x, fit_m, _ = to_dense_tensors(fit_batch)
    fit_h1, fit_h2 = compute_hidden(fit_x, fit_m)
    x, m, actions = to_dense_tensors(batch)
    h1, h2 = compute_hidden(x, m)
    delta3 = compute_output_error(h2 @ w3, actions)
    delta2 = (delta3 @ q3.T + compute_residual(m @ c2, h2, fit_m @ c2, fit_h2)) * (1 - h2**2)
    delta1 = (delta2 @ q2.T + compute_residual(m @ c1, h1, fit_m @ c1, fit_h1)) * (1 - h1**2)
    weight_sums = [x.T @ delta1, h1.T @ delta2, h2.T @ delta3]
    expected = [total / BATCH_SIZE for total in weight_sums]
    expected += [delta1.mean(0), delta2.mean(0), delta3.mean(0)]
    assert_close(compute_updates(trainer, batch), expected)


@pytest.mark.parametrize("teaching_gain", [1, 30])
@pytest.mark.parametrize("rule", ["raw_shared", "mean_only", "sdil"])
def test_shared_rule_descends_a_modified_loss(rule, teaching_gain):
    """With Q = W and a fixed predictor α h + β, the update is minus the gradient of CE + R / κ.

    R is −Σ f h for raw KP, −Σ (f − f̄) h for mean_only, and Σ (f − α h − β)² / 2α for SDIL.
    """
    trainer, (_, batch, *_) = make_trainer_and_batches(rule=rule, teaching_gain=teaching_gain)
    network = trainer.network
    trainer.reciprocal_weights = network.weights[1:]
    tensors = [tensor.double().requires_grad_() for tensor in network.weights + network.biases]
    weights, biases = tensors[: len(network.weights)], tensors[len(network.weights) :]
    inputs, bags, actions = to_dense_tensors(batch)

    hidden, penalty = inputs.double(), 0
    for index, layer_rule in enumerate(trainer.rules):
        field = (bags @ network.projections[index]).double()
        hidden = torch.tanh(hidden @ weights[index] + biases[index] + field)
        if rule == "sdil":
            slope = layer_rule.slopes["soma"]
            penalty += ((field - slope * hidden - layer_rule.intercept) ** 2 / (2 * slope)).sum()
        else:
            penalty -= ((field - getattr(layer_rule, "mean", 0)) * hidden).sum()
    cross_entropy = torch.nn.functional.cross_entropy(hidden @ weights[-1] + biases[-1], actions)
    gradients = torch.autograd.grad(cross_entropy + penalty / BATCH_SIZE / teaching_gain, tensors)
    assert_close(compute_updates(trainer, batch), [-gradient.float() for gradient in gradients])


def test_teaching_gain_does_not_change_a_clean_rule():
    expected = train_weights(rule="clean_kp", noise=0.1)
    assert_close(
        train_weights(rule="clean_kp", noise=0.1, teaching_gain=7), expected, atol=0, rtol=0
    )


def test_large_ridge_turns_sdil_into_mean_only():
    assert_close(train_weights(rule="sdil", predictor_ridge=1e9), train_weights(rule="mean_only"))


@pytest.mark.parametrize("rule", RULES)
def test_only_a_lateral_rule_depends_on_other_neurons(rule):
    trainer, (_, batch, *_) = make_trainer_and_batches(rule=rule)
    layer_rule = trainer.rules[0]
    readings = trainer.read_without_error(layer_rule, run_forward(trainer, batch).layers[0])
    changed_readings = {name: values.clone() for name, values in readings.items()}
    for name in changed_readings.keys() - {"mission"}:
        changed_readings[name][:, 1:] += 0.1
    first_signals = [layer_rule.signal(values)[:, 0] for values in (readings, changed_readings)]
    assert torch.equal(*first_signals) != layer_rule.lateral


def test_sdil_fit_receives_only_activity_and_context_input(monkeypatch):
    calls = []
    original_fit = SDIL.fit

    def record_fit(self, readings):
        calls.append((readings, dict(vars(self))))
        original_fit(self, readings)

    monkeypatch.setattr(SDIL, "fit", record_fit)
    trainer, batches = make_trainer_and_batches(rule="sdil")
    for call, layer in zip(calls, run_forward(trainer, batches[0]).layers, strict=True):
        assert_close(
            call, ({"apical": layer.context_input, "soma": layer.hidden}, {"predictor_ridge": 1e-8})
        )

    calls.clear()
    config = CONFIG.replace(rule="sdil", epochs=2, refits=2, predictor_observations=50)
    list(run_epochs(config))
    fit_count = config.epochs * config.refits * config.hidden_layers
    assert [readings["soma"].shape for readings, _ in calls] == [(50, config.width)] * fit_count


def test_undeclared_reading_raises_key_error(monkeypatch):
    monkeypatch.setattr(RULES["inverse"], "reads", ("soma",))
    with pytest.raises(KeyError, match="basal"):
        train_weights(rule="inverse")


def test_sdil_predicts_the_mean_for_a_saturated_neuron():
    readings = {"apical": torch.tensor([[1.0], [3.0]]), "soma": torch.ones(2, 1)}
    rule = SDIL()
    rule.fit(readings)
    assert_close(rule.signal(readings), readings["apical"] - 2)


def test_soma_basal_fit_matches_least_squares():
    apical, soma, basal = np.random.default_rng(0).normal(size=(3, 50, 1))
    arrays = {"apical": apical, "soma": soma, "basal": basal}
    readings = {name: torch.tensor(array).float() for name, array in arrays.items()}
    rule = RULES["soma_basal"]()
    rule.fit(readings)
    regressors = np.hstack([soma, basal, np.ones((50, 1))])
    expected = apical - regressors @ np.linalg.lstsq(regressors, apical)[0]
    assert_close(rule.signal(readings), torch.tensor(expected).float())


def test_norm_matched_signal_has_raw_direction_and_sdil_norm():
    trainer, batches = make_trainer_and_batches(rule="norm_matched")
    rule = trainer.rules[0]
    readings = trainer.read_without_error(rule, run_forward(trainer, batches[0]).layers[0])
    signal = rule.signal(readings)
    assert_close(signal.norm(dim=1), SDIL.signal(rule, readings).norm(dim=1))
    assert_close(torch.cosine_similarity(signal, readings["apical"]), torch.ones(BATCH_SIZE))


@pytest.mark.parametrize("rule", ["inverse", "onset", "unlagged"])
def test_recovering_rule_equals_clean_kp_with_exact_readings(rule):
    assert_close(train_weights(rule=rule), train_weights(rule="clean_kp"))


@pytest.mark.parametrize(
    ("rule", "expected_leak"), [("raw_shared", 100), ("onset", 20), ("unlagged", 0)]
)
def test_leak_under_delay(rule, expected_leak):
    trainer, _ = make_trainer_and_batches(rule=rule, delay=0.2, noise=0.1)
    dataset = FrameDataset(load_data().train, trainer.network.encoder)
    fit_indices, probe_indices = np.random.default_rng(0).integers(len(dataset), size=(2, 2000))
    fit_batch = dataset[fit_indices]
    trainer.fit_predictors(fit_batch.basal, fit_batch.bags)
    first_layer = measure_leakage(trainer, dataset[probe_indices])[0]
    assert first_layer["leak"] == pytest.approx(expected_leak, abs=1)


def test_reading_noise_is_independent_and_proportional_to_rms():
    generator = torch.Generator().manual_seed(0)
    context_input, preactivation, apical_input = (
        scale * torch.randn(300, 100, generator=generator) for scale in (1, 3, 9)
    )
    layer = LayerActivations(context_input, preactivation, preactivation.tanh(), None)

    def read_with_noise(noise):
        model = MeasurementModel(noise, delay=0, rng=np.random.default_rng(0))
        return model.read_signals(("onset", "soma", "basal"), layer, apical_input, is_shared=True)

    exact, noisy = read_with_noise(0), read_with_noise(0.1)
    relative_errors = [
        ((noisy[name] - signal) / signal.square().mean().sqrt()).flatten()
        for name, signal in exact.items()
    ]
    assert_close(torch.stack(relative_errors).cov() / 0.1**2, torch.eye(4), atol=0.03, rtol=0)


@pytest.mark.parametrize("rule", ["fa", "dfa"])
def test_feedback_alignment_uses_initial_reciprocal_weights(rule):
    trainer, batches = make_trainer_and_batches(rule=rule, hidden_layers=2)
    initial_q2, initial_q3 = (weight.clone() for weight in trainer.reciprocal_weights)
    train_on_batches(trainer, batches)
    output = run_forward(trainer, batches[0])
    inputs, _, actions = to_dense_tensors(batches[0])
    h1, h2 = (layer.hidden for layer in output.layers)
    source_delta = compute_output_error(output.logits, actions)
    if rule == "fa":
        source_delta = source_delta @ initial_q3.T * (1 - h2**2)
    expected = inputs.T @ (source_delta @ initial_q2.T * (1 - h1**2)) / BATCH_SIZE
    assert_close(compute_updates(trainer, batches[0])[0], expected)


def test_centred_inputs_subtract_the_batch_mean_in_hidden_weight_updates():
    uncentred_trainer, (batch, *_) = make_trainer_and_batches()
    centred_trainer, _ = make_trainer_and_batches(centred_inputs=True)
    uncentred = compute_updates(uncentred_trainer, batch)
    centred = compute_updates(centred_trainer, batch)
    readout_index = CONFIG.hidden_layers  # the updates of the biases follow that of the readout
    first_bias_update = uncentred[readout_index + 1]
    assert_close(centred[0], uncentred[0] - batch.basal.to_dense().mean(0).outer(first_bias_update))
    assert_close(centred[readout_index:], uncentred[readout_index:])


def test_update_angle_of_centred_updates_is_measured_against_autograd():
    trainer, (batch, *_) = make_trainer_and_batches(centred_inputs=True)
    baseline = AutogradBaseline(trainer.network, trainer.config)
    baseline.step(*to_dense_tensors(batch))
    angles = [layer["update_angle"] for layer in measure_layer_diagnostics(trainer, batch)]
    updates = compute_updates(trainer, batch)
    cosines = [
        torch.cosine_similarity(update.flatten(), -weight.grad.T.flatten(), dim=0)
        for update, weight in zip(updates[: len(angles)], baseline.weights[:-1], strict=True)
    ]
    expected = torch.stack(cosines).arccos().rad2deg().tolist()
    assert min(expected) > 10
    assert angles == pytest.approx(expected, abs=0.01)


@given(
    channel_sizes=st.lists(st.integers(1, 6), min_size=1, max_size=12),
    slot_count=st.integers(1, 4),
    example_count=st.integers(1, 40),
)
def test_one_hot_products_match_dense_products(channel_sizes, slot_count, example_count):
    frame_count, width = 9, 19
    rng = np.random.default_rng(example_count)
    codes = rng.integers(channel_sizes, size=(frame_count, len(channel_sizes))).astype(np.uint8)
    frame_indices = rng.integers(NO_FRAME, frame_count, (example_count, slot_count))
    inputs = OneHotBatch(codes, frame_indices, np.cumsum([0, *channel_sizes]))
    weight = torch.tensor(rng.normal(size=(slot_count * sum(channel_sizes), width))).float()
    deltas = torch.tensor(rng.normal(size=(example_count, width))).float()
    dense_inputs = inputs.to_dense()
    assert_close(apply_weights(inputs, weight), dense_inputs @ weight, atol=1e-4, rtol=0)
    assert_close(compute_weight_update(inputs, deltas), dense_inputs.T @ deltas, atol=1e-4, rtol=0)


def test_generic_device_path_matches_cpu_kernels(monkeypatch):
    expected = train_weights(rule="sdil", history=2)
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    assert_close(train_weights(rule="sdil", history=2), expected)


def test_basal_input_is_one_hot_view_and_direction():
    episodes, frame_index = load_data().train, 7
    batch = FrameDataset(episodes, InputEncoder(["?"]))[np.array([frame_index])]
    image = episodes.frames["image"][frame_index]
    direction = episodes.frames["direction"][frame_index]
    channels = [np.eye(size)[image[..., channel]] for channel, size in enumerate((11, 6, 3))]
    expected = np.append(np.concatenate(channels, axis=-1), np.eye(4)[direction])
    assert np.array_equal(batch.basal.to_dense()[0], expected)


@pytest.mark.parametrize("memory", [{"history": 4}, {"recalled_actions": 3, "word_order": True}])
def test_actor_and_dataset_encode_memory_identically(memory):
    trainer, batches = make_trainer_and_batches(**memory)
    train_on_batches(trainer, batches)
    starts, encoder = load_data().rollout, trainer.network.encoder
    episodes = collect_rollouts(starts, trainer.network.make_actor(starts.missions))
    dataset = FrameDataset(episodes, encoder)
    batch = dataset[np.arange(len(dataset))]
    assert len(set(batch.actions)) > 1
    assert np.array_equal(run_forward(trainer, batch).logits.argmax(1), batch.actions)
    first_inputs = batch.basal.to_dense()[episodes.first_frames]
    assert (first_inputs[:, encoder.channel_offsets[-1] :] == 0).all()  # no earlier frame exists


def test_bags_are_normalized_and_count_unknown_words():
    vocabulary = build_vocabulary(["go to the ball"])  # unknown, ball, go, the, to
    summed_bags = InputEncoder(vocabulary, "sum").encode_missions(["Go to, to Mars"])
    l2_bags = InputEncoder(vocabulary).encode_missions(["go to to mars"])
    assert np.allclose(summed_bags, [0.25, 0, 0.25, 0, 0.5])
    assert np.allclose(l2_bags**2 * 6, [1, 0, 1, 0, 4])


@pytest.mark.parametrize("word_order", [False, True])
def test_reversed_missions_differ_only_with_word_order(word_order):
    missions = ["put the ball next to the key", "put the key next to the ball"]
    encoder = InputEncoder.from_config(CONFIG.replace(word_order=word_order), missions)
    first_bag, second_bag = encoder.encode_missions(missions)
    assert (first_bag != second_bag).any() == word_order
