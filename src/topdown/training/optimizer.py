"""A torch optimizer with gradient clipping and a linear learning rate decay."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import Field
lazy import torch
lazy from torch import Tensor, nn

from topdown.record.files import Array

DEFAULT_EPSILON = 1e-8
MAX_GRADIENT_NORM = 1.0
SGD_MOMENTUM = 0.9
STATE_PREFIX = "optimizer"

OptimizerName = Literal["adam", "adamw", "rmsprop", "sgd"]
# For a field whose default is "adam", which is omitted when the parameters are serialized.
OptimizerField = Annotated[OptimizerName, Field(exclude_if=lambda name: name == "adam")]


def _make_torch_optimizer(
    name: OptimizerName, groups: list[dict[str, Any]], epsilon: float
) -> torch.optim.Optimizer:
    match name:
        case "adam":
            return torch.optim.Adam(groups, eps=epsilon, fused=True)
        case "adamw":
            return torch.optim.AdamW(groups, eps=epsilon, fused=True)
        case "rmsprop":
            return torch.optim.RMSprop(groups, eps=epsilon, foreach=True)
        case "sgd":
            return torch.optim.SGD(groups, momentum=SGD_MOMENTUM, foreach=True)


class Optimizer:
    """The `torch.optim` optimizer `name`. A group is a pair (learning rate, parameters)."""

    def __init__(
        self,
        *groups: tuple[float, Sequence[Tensor]],
        name: OptimizerName = "adam",
        epsilon: float = DEFAULT_EPSILON,
        clip_gradient: bool = True,
    ) -> None:
        self.clip_gradient = clip_gradient
        self.initial_learning_rates = [learning_rate for learning_rate, _ in groups]
        self.parameters = [parameter for _, parameters in groups for parameter in parameters]
        parameter_groups = [{"lr": rate, "params": parameters} for rate, parameters in groups]
        self.torch_optimizer = _make_torch_optimizer(name, parameter_groups, epsilon)

    def update_learning_rate(self, progress: float, decay_share: float) -> None:
        """Hold the rates constant, then decay them linearly over the last `decay_share`.

        `progress` is the completed fraction of training, from 0 to 1.
        """
        self.scale_learning_rate(min(1.0, (1 - progress) / decay_share) if decay_share else 1.0)

    def scale_learning_rate(self, factor: float) -> None:
        """Set each group's rate to `factor` times its initial rate."""
        groups = self.torch_optimizer.param_groups
        for group, rate in zip(groups, self.initial_learning_rates, strict=True):
            group["lr"] = rate * factor

    def step(self, loss: Tensor) -> None:
        """Backpropagate `loss`, clip the gradient if `clip_gradient`, and update the parameters."""
        self.torch_optimizer.zero_grad()
        loss.backward()
        if self.clip_gradient:
            nn.utils.clip_grad_norm_(self.parameters, MAX_GRADIENT_NORM, foreach=True)
        self.torch_optimizer.step()

    def apply_gradients(self, gradients: Sequence[Tensor]) -> None:
        """Update the parameters with one given gradient each, without clipping."""
        for parameter, gradient in zip(self.parameters, gradients, strict=True):
            parameter.grad = gradient.contiguous()
        self.torch_optimizer.step()

    def get_state(self) -> dict[str, Array]:
        """Return the moments and step counts, as `optimizer.<parameter index>.<name>`."""
        return {
            f"{STATE_PREFIX}.{index}.{name}": tensor.cpu().numpy()
            for index, tensors in self.torch_optimizer.state_dict()["state"].items()
            for name, tensor in tensors.items()
        }

    def set_state(self, arrays: dict[str, Array]) -> None:
        """Restore what `get_state` returned. Other entries of `arrays` are ignored."""
        state: dict[int, dict[str, Tensor]] = defaultdict(dict)
        for key, array in arrays.items():
            if key.startswith(f"{STATE_PREFIX}."):
                _, index, name = key.split(".")
                state[int(index)][name] = torch.tensor(array)
        self.torch_optimizer.load_state_dict(self.torch_optimizer.state_dict() | {"state": state})
