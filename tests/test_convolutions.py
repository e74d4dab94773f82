"""The convolutional trunk's shortcuts, against the plain torch modules."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from topdown.envs.rollouts import generate_demonstrations
from topdown.nn.convolutions import DenseConv2d
from topdown.nn.encoders import Architecture, make_trunk
from topdown.training.seeding import seed_rng


def make_random_images():
    """Return cells from the whole range of each attribute, so that hardly any window repeats."""
    return np.random.default_rng(0).integers((11, 6, 3), size=(9, 7, 7, 3)).astype(np.uint8)


def make_level_images():
    return generate_demonstrations("BabyAI-PutNextLocal-v0", range(5)).frames["image"]


def assert_same_gradients(module, outputs, reference, expected):
    output_gradient = torch.randn_like(expected)
    outputs.backward(output_gradient)
    expected.backward(output_gradient)
    for parameter, other in zip(module.parameters(), reference.parameters(), strict=True):
        assert_close(parameter.grad, other.grad)


@pytest.mark.parametrize("make_images", [make_random_images, make_level_images])
@pytest.mark.parametrize("activation", ["relu", "tanh"])
@pytest.mark.parametrize("is_training", [True, False])
def test_stem_matches_sequential_modules(make_images, activation, is_training):
    images = make_images()
    architecture = Architecture(trunk="convolutional", channels=5, activation=activation)
    with seed_rng(0):
        trunk = make_trunk(architecture, 3).double().train(is_training)
        nn.init.normal_(trunk.stem[1].weight)  # a negative scale reverses the pooling's order
        nn.init.normal_(trunk.stem[1].bias)
        reference = deepcopy(trunk.stem)
        outputs = trunk.apply_stem(images.astype(np.int64))
        expected = reference(torch.tensor(images).double().permute(0, 3, 1, 2))
        assert_close(outputs, expected)
        assert_close(trunk.stem.state_dict(), reference.state_dict())  # the running statistics
        assert_same_gradients(trunk.stem, outputs, reference, expected)


def test_dense_convolution_matches_conv2d():
    with seed_rng(0):
        dense = DenseConv2d(3, 5).double()
        reference = nn.Conv2d(3, 5, 3, padding=1).double()
        reference.load_state_dict(dense.state_dict())
        inputs = torch.randn(4, 3, 2, 2).double()
        assert_close(dense(inputs), reference(inputs))
        assert_same_gradients(dense, dense(inputs), reference, reference(inputs))
