"""The convolutions of the convolutional trunk, without the work that small grid views repeat.

Each function computes the same values and gradients as the torch modules that it is given.
"""

from typing import NamedTuple

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor, nn
from torch.nn import functional

from topdown.record.files import Array

_POOLED_SIZE = 4  # side of the feature map after the first pooling
_TAP_COUNT = 3 * 3  # positions of a 3 x 3 kernel
# [output position, input position]: the tap of a 3 x 3 kernel that joins them, on a 2 x 2 map.
_TAP_OF_POSITIONS = torch.tensor([[4, 5, 7, 8], [3, 4, 6, 7], [1, 2, 4, 5], [0, 1, 3, 4]])


class Windows(NamedTuple):
    """The distinct 3 x 3 windows of cells on which the outputs of the first pooling depend."""

    cells: Array  # [window, 3, 3, attribute]
    indices: Array  # [frame, 4, 4]: the window under each pooled position
    counts: Array  # [window]: the number of occurrences in `indices`


def find_windows(images: Array, cell_codes: Array) -> Windows:
    """Deduplicate the windows of [frame, 7, 7, 3] `images`, after padding them with zeros.

    `cell_codes` [frame, 7, 7] identifies each cell's attributes by one byte, which is 0 for zeros.
    """
    border = [(0, 0), (1, 1), (1, 1)]
    codes = np.pad(cell_codes.astype(np.int64), border)
    row_keys = codes[:, :, :-2:2] << 16 | codes[:, :, 1:-1:2] << 8 | codes[:, :, 2::2]
    # Nine bytes do not fit into one key, so the first two rows are replaced by their rank.
    _, upper_ranks = np.unique(row_keys[:, :-2:2] << 24 | row_keys[:, 1:-1:2], return_inverse=True)
    _, indices, counts = np.unique(
        upper_ranks << 24 | row_keys[:, 2::2], return_inverse=True, return_counts=True
    )
    occurrences = np.empty(len(counts), np.int64)
    occurrences[indices.ravel()] = np.arange(indices.size)
    frames, rows, columns = np.unravel_index(occurrences, indices.shape)
    all_windows = sliding_window_view(np.pad(images, [*border, (0, 0)]), (3, 3), axis=(1, 2))
    return Windows(
        all_windows[frames, 2 * rows, 2 * columns].transpose(0, 2, 3, 1), indices, counts
    )


def normalize_repeated(norm: nn.BatchNorm2d, values: Tensor, counts: Array) -> Tensor:
    """Apply `norm` to [row, channel, y, x] `values` as if row i occurred `counts[i]` times."""
    if not norm.training:
        return norm(values)
    assert norm.running_mean is not None and norm.running_var is not None
    assert norm.num_batches_tracked is not None and norm.momentum is not None
    value_count = int(counts.sum()) * values[0, 0].numel()
    weights = torch.as_tensor(counts / value_count).to(values)[:, None, None, None]
    mean = (weights * values).sum((0, 2, 3), keepdim=True)
    deviations = values - mean
    variance = (weights * deviations.square()).sum((0, 2, 3))
    with torch.no_grad():
        norm.running_mean.lerp_(mean.flatten(), norm.momentum)
        norm.running_var.lerp_(variance * value_count / (value_count - 1), norm.momentum)
        norm.num_batches_tracked += 1
    scale = norm.weight * (variance + norm.eps).rsqrt()
    return norm.bias[:, None, None].addcmul(deviations, scale[:, None, None])


def convolve_table(convolution: nn.Conv2d, table: Tensor, indices: Array) -> Tensor:
    """Apply a padded 3 x 3 `convolution` to the maps `table[indices]`, where `indices` is 4 x 4.

    Each row of `table` [row, channel] is multiplied by each tap once. An output is then a sum of
    nine of these products. Returns [frame, channel, 4, 4].
    """
    assert convolution.bias is not None
    tap_weights = convolution.weight.permute(2, 3, 0, 1).flatten(0, 2)  # [tap * output, input]
    padded_table = functional.pad(table, (0, 0, 0, 1))  # its last row is the padding's zeros
    products = functional.linear(padded_table, tap_weights).view(-1, convolution.out_channels)
    padded_indices = np.pad(indices, [(0, 0), (1, 1), (1, 1)], constant_values=len(table))
    table_rows = sliding_window_view(padded_indices, (3, 3), axis=(1, 2)).reshape(-1, _TAP_COUNT)
    bags = torch.as_tensor(_TAP_COUNT * table_rows + np.arange(_TAP_COUNT), device=table.device)
    outputs = functional.embedding_bag(bags, products, mode="sum") + convolution.bias
    return outputs.view(len(indices), _POOLED_SIZE, _POOLED_SIZE, -1).permute(0, 3, 1, 2)


class DenseConv2d(nn.Conv2d):
    """A padded 3 x 3 convolution of 2 x 2 maps as one linear layer, which skips the padding."""

    def __init__(self, input_channels: int, output_channels: int) -> None:
        super().__init__(input_channels, output_channels, 3, padding=1)

    def forward(self, input: Tensor) -> Tensor:
        assert self.bias is not None
        taps = self.weight.flatten(2).permute(2, 0, 1)  # [tap, output channel, input channel]
        blocks = taps.index_select(0, _TAP_OF_POSITIONS.flatten().to(taps.device))
        weight = blocks.unflatten(0, (4, 4)).transpose(1, 2).reshape(4 * self.out_channels, -1)
        inputs = input.permute(0, 2, 3, 1).flatten(1)  # [frame, position * channel]
        outputs = functional.linear(inputs, weight, self.bias.repeat(4))
        return outputs.view(len(input), 2, 2, -1).permute(0, 3, 1, 2)
