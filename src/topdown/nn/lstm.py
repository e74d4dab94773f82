"""A long short-term memory (LSTM) layer over packed sequences, with compiled CPU kernels.

It computes the same function and gradient as `torch.nn.LSTM`; docs/benchmarks.md gives the speedup.
A `gates` array is [row, 4 * width] and holds the input gate, forget gate, candidate and output
gate, in torch's order.
"""

from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor, nn
from torch.nn import functional

from topdown.record.files import Array

INPUT_GATE, FORGET_GATE, CANDIDATE, OUTPUT_GATE = range(4)
# Typed constants keep the kernels' arithmetic in float32.
HALF = np.float32(0.5)
ONE = np.float32(1)
TANH_SATURATION = np.float32(9.5)  # beyond this, tanh is ±1 in float32
# A contiguous transpose speeds up small products. Above this width, the copy costs more.
MAX_COPIED_WIDTH = 128

jit = njit(cache=True, error_model="numpy", fastmath={"contract"})
jit_inline = njit(cache=True, error_model="numpy", fastmath={"contract"}, forceinline=True)


class LSTM(nn.LSTMCell):
    """An LSTM cell that also runs over packed sequences."""

    def forward_packed(self, inputs: Tensor, step_sizes: list[int]) -> Tensor:
        """Return the hidden state [row, width] for each row of `inputs`, from a zero state.

        `inputs` is in the order of `pack_sequences`: time step t has `step_sizes[t]` rows, longest
        sequence first.
        """
        if inputs.is_cpu:
            bias = self.bias_ih + self.bias_hh
            preactivations = functional.linear(inputs, self.weight_ih, bias)
            return _RecurrenceFunction.apply(preactivations, self.weight_hh, step_sizes)

        hidden = cell = inputs.new_zeros(step_sizes[0], self.hidden_size)
        outputs = []
        for step_inputs in inputs.split(step_sizes):
            size = len(step_inputs)
            hidden, cell = self(step_inputs, (hidden[:size], cell[:size]))
            outputs.append(hidden)
        return torch.cat(outputs)


class _RecurrenceFunction(torch.autograd.Function):
    """The loop over time steps. It overwrites `preactivations` with the gate activations."""

    @staticmethod
    def forward(ctx: Any, preactivations: Tensor, weight: Tensor, step_sizes: list[int]) -> Tensor:
        gates = preactivations.detach().numpy()
        recurrent_weight = weight.detach().numpy()
        transposed_weight = recurrent_weight.T
        if len(transposed_weight) <= MAX_COPIED_WIDTH:
            transposed_weight = np.ascontiguousarray(transposed_weight)
        # Row n of `previous_*` is the state that row n receives from its previous time step.
        shape = (len(gates), weight.shape[1])
        previous_hidden = np.zeros(shape, np.float32)
        previous_cell = np.zeros(shape, np.float32)
        tanh_cell = np.empty(shape, np.float32)
        hidden = np.empty(shape, np.float32)

        start = 0
        for size, next_size in zip(step_sizes, [*step_sizes[1:], 0], strict=True):
            rows = slice(start, start + size)
            if start > 0:
                gates[rows] += previous_hidden[rows] @ transposed_weight
            cell = previous_cell[rows].copy()
            _lstm_forward(gates[rows], cell, tanh_cell[rows], hidden[rows])
            start += size
            previous_hidden[start : start + next_size] = hidden[rows][:next_size]
            previous_cell[start : start + next_size] = cell[:next_size]

        ctx.saved = gates, previous_hidden, previous_cell, tanh_cell, recurrent_weight, step_sizes
        return torch.from_numpy(hidden)

    @staticmethod
    def backward(ctx: Any, output_gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        gates, previous_hidden, previous_cell, tanh_cell, recurrent_weight, step_sizes = ctx.saved
        del ctx.saved  # `gates` is overwritten with its gradient, so this can run only once
        hidden_gradient = output_gradient.contiguous().numpy()
        cell_gradient = np.zeros((step_sizes[0], recurrent_weight.shape[1]), np.float32)
        recurrent_gradient = np.zeros_like(cell_gradient)

        stop = len(gates)
        for size in reversed(step_sizes):
            start = stop - size
            rows = slice(start, stop)
            _lstm_backward(
                gates[rows],
                previous_cell[rows],
                tanh_cell[rows],
                hidden_gradient[rows],
                recurrent_gradient,
                cell_gradient,
            )
            if start > 0:
                np.matmul(gates[rows], recurrent_weight, out=recurrent_gradient[:size])
            stop = start

        # The first time step has a zero previous state, and so adds nothing to this gradient.
        later_rows = slice(step_sizes[0], None)
        weight_gradient = gates[later_rows].T @ previous_hidden[later_rows]
        return torch.from_numpy(gates), torch.from_numpy(weight_gradient), None


@jit_inline
def _tanh(x: np.float32) -> np.float32:
    """tanh with an absolute error below 2e-7. Numba cannot vectorize a loop that calls `np.tanh`.

    p / q is seven terms of Lambert's continued fraction for tanh(x / 2). The double-angle formula
    tanh(x) = 2pq / (p² + q²) then damps its error where that is largest.
    """
    real = np.float32
    half = HALF * (TANH_SATURATION if abs(x) > TANH_SATURATION else abs(x))
    s = half * half
    p = half * (real(135135) + s * (real(17325) + s * (real(378) + s)))
    q = real(135135) + s * (real(62370) + s * (real(3150) + s * real(28)))
    # Near 0, compute tanh(x) itself; elsewhere 1 − tanh(x), which is then the more accurate form.
    is_small = half < HALF
    ratio = (real(2) * p * q if is_small else (q - p) * (q - p)) / (p * p + q * q)
    return np.copysign(ratio if is_small else ONE - ratio, x)


@jit
def _lstm_forward(gates: Array, cell: Array, tanh_cell: Array, hidden: Array) -> None:
    """Compute one time step: activate `gates` and update `cell` in place, and fill the others."""
    width = cell.shape[1]
    parts = gates.reshape(len(gates), 4, width)
    for row in range(len(gates)):
        input_gate = parts[row, INPUT_GATE]
        forget_gate = parts[row, FORGET_GATE]
        candidate = parts[row, CANDIDATE]
        output_gate = parts[row, OUTPUT_GATE]
        for gate in (input_gate, forget_gate, output_gate):
            for i in range(width):
                gate[i] = HALF + HALF * _tanh(HALF * gate[i])  # the logistic function
        for i in range(width):
            candidate[i] = _tanh(candidate[i])
        for i in range(width):
            cell[row, i] = forget_gate[i] * cell[row, i] + input_gate[i] * candidate[i]
        for i in range(width):
            tanh_cell[row, i] = _tanh(cell[row, i])
        for i in range(width):
            hidden[row, i] = output_gate[i] * tanh_cell[row, i]


@jit
def _lstm_backward(
    gates: Array,
    previous_cell: Array,
    tanh_cell: Array,
    hidden_gradient: Array,
    recurrent_gradient: Array,
    cell_gradient: Array,
) -> None:
    """Backpropagate through one time step, in place.

    The activations in `gates` are replaced by the gradient of their preactivations, and
    `cell_gradient` by that of the previous cell state. The hidden state receives `hidden_gradient`
    from the layer above and `recurrent_gradient` from the next time step.
    """
    width = cell_gradient.shape[1]
    parts = gates.reshape(len(gates), 4, width)
    for row in range(len(gates)):
        input_gate = parts[row, INPUT_GATE]
        forget_gate = parts[row, FORGET_GATE]
        candidate = parts[row, CANDIDATE]
        output_gate = parts[row, OUTPUT_GATE]
        # h = o tanh(c); dh and dc are the gradients of h and c
        for i in range(width):
            dh = hidden_gradient[row, i] + recurrent_gradient[row, i]
            o = output_gate[i]
            tanh_c = tanh_cell[row, i]
            cell_gradient[row, i] += dh * o * (ONE - tanh_c * tanh_c)
            output_gate[i] = dh * tanh_c * o * (ONE - o)
        # c = f c_previous + u g, where u is the input gate and g the candidate
        for i in range(width):
            u = input_gate[i]
            g = candidate[i]
            dc = cell_gradient[row, i]
            input_gate[i] = dc * g * u * (ONE - u)
            candidate[i] = dc * u * (ONE - g * g)
        for i in range(width):
            f = forget_gate[i]
            dc = cell_gradient[row, i]
            forget_gate[i] = dc * previous_cell[row, i] * f * (ONE - f)
            cell_gradient[row, i] = dc * f
