"""The policy network of guides and learners.

In the notation of Kolb et al. (2019), `trunk` is L, `guide` is G of equation 2, `encoder` is Enc,
`policy` is P and `gate` is G of equation 4.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from topdown.envs.levels import ACTIONS
from topdown.envs.rollouts import Actor
from topdown.envs.stepping import Observations
from topdown.guidance.config import PolicyKind
from topdown.nn.batching import Batch, tokenize_missions
from topdown.nn.channel import Guide, MessageEncoder, RequestGate
from topdown.nn.encoders import Architecture, make_trunk
from topdown.nn.layers import make_head
from topdown.nn.sampling import sample_actions
from topdown.nn.weights import get_weights, load_weights
from topdown.record.files import Array, Checkpoint


class PolicyInputs(NamedTuple):
    """The outputs of the modules before the policy head; None where the model lacks the module."""

    representation: Tensor | None
    """The learner's representation r: [frame, memory]."""
    message: Tensor | None
    """The guide's message m, one-hot: [frame, message]."""
    encoded_message: Tensor | None
    """Enc(m): [frame, encoder]."""
    gate: Tensor | None
    """The gate g, exactly 0 or 1: [frame, 1]."""


class GuidedPolicy(nn.Module):
    """A policy head P whose inputs depend on `kind`.

    - "alone": P(r), a learner without a guide.
    - "guide": P(Enc(m)), for pretraining. Here `encoder` and `policy` form the listener.
    - "guided": P(r, Enc(m)).
    - "gated": P(r, g · Enc(m)).
    """

    def __init__(
        self,
        kind: PolicyKind,
        architecture: Architecture,
        vocabulary: list[str],
        gate_bias: float = 0,
        guide_architecture: Architecture | None = None,
    ) -> None:
        """`guide_architecture` is that of the guide's trunk; the default is `architecture`."""
        super().__init__()
        self.kind = kind
        self.architecture = architecture
        self.guide_architecture = guide_architecture or architecture
        self.vocabulary = vocabulary
        has_trunk = kind != "guide"
        has_guide = kind != "alone"
        representation_width = architecture.memory if has_trunk else 0
        message_width = architecture.encoder if has_guide else 0

        self.trunk = make_trunk(architecture, len(vocabulary)) if has_trunk else None
        self.policy = make_head(representation_width + message_width, len(ACTIONS))
        self.guide = Guide(self.guide_architecture, len(vocabulary)) if has_guide else None
        self.encoder = MessageEncoder(architecture.encoder) if has_guide else None
        self.gate = RequestGate(architecture.memory, gate_bias) if kind == "gated" else None

    def compute_inputs(
        self, batch: Batch, guide_representation: Tensor | None = None
    ) -> PolicyInputs:
        """Return the policy inputs of the batch's frames.

        `guide_representation` is the output of the guide's trunk on them, if it is already known.
        """
        representation = self.trunk(batch) if self.trunk else None
        if self.guide and guide_representation is None:
            guide_representation = self.guide.trunk(batch)
        message_encodings = self.encoder() if self.encoder else None
        return self._apply_channel(representation, guide_representation, message_encodings)

    def _apply_channel(
        self,
        representation: Tensor | None,
        guide_representation: Tensor | None,
        message_encodings: Tensor | None,  # [message, encoder]
    ) -> PolicyInputs:
        """Compute the message, its encoding and the gate from the outputs of the two trunks."""
        message = self.guide(guide_representation) if self.guide else None
        gate = self.gate(representation) if self.gate else None
        encoded_message = None if message is None else message @ message_encodings
        return PolicyInputs(representation, message, encoded_message, gate)

    def compute_logits(self, inputs: PolicyInputs, forced_gate: float | None = None) -> Tensor:
        """Return P(r, g · Enc(m)) as [frame, action]. `forced_gate` overrides the value of g."""
        encoded_message = inputs.encoded_message
        if encoded_message is not None and inputs.gate is not None:
            gate = inputs.gate if forced_gate is None else forced_gate
            encoded_message = encoded_message * gate
        if encoded_message is None:
            return self.policy(inputs.representation)
        if inputs.representation is None:
            return self.policy(encoded_message)
        return self.policy(torch.cat([inputs.representation, encoded_message], dim=1))

    @torch.no_grad()
    def make_actor(self, missions: Sequence[str] | Array, sample: bool = False) -> Actor:
        """Return an actor for one episode per mission. It is greedy unless `sample` is true.

        The actor outputs `actions`, `asked` and, if the model has a guide, `message`.
        """
        self.eval()
        tokens = tokenize_missions(missions, self.vocabulary)
        step_learner = self.trunk.make_step_fn(*tokens) if self.trunk else None
        step_guide = self.guide.trunk.make_step_fn(*tokens) if self.guide else None
        message_encodings = self.encoder() if self.encoder else None

        @torch.no_grad()
        def select_actions(observations: Observations, active_indices: Array) -> dict[str, Array]:
            images = observations["image"]
            representation = step_learner(images, active_indices) if step_learner else None
            guide_representation = step_guide(images, active_indices) if step_guide else None
            inputs = self._apply_channel(representation, guide_representation, message_encodings)
            logits = self.compute_logits(inputs)

            actions = sample_actions(logits) if sample else logits.argmax(1).cpu().numpy()
            outputs = {"actions": actions}
            if inputs.message is not None:
                outputs["message"] = inputs.message.argmax(1).cpu().numpy()
            if inputs.gate is None:
                outputs["asked"] = np.full(len(active_indices), self.guide is not None)
            else:
                outputs["asked"] = (inputs.gate[:, 0] > 0).cpu().numpy()
            return outputs

        return select_actions

    def to_checkpoint(self) -> Checkpoint:
        """Return the weights, with the metadata that `load_policy` needs."""
        policy_metadata = {
            "kind": self.kind,
            "shape": self.architecture.to_dict(),
            "vocabulary": self.vocabulary,
        }
        if self.guide_architecture != self.architecture:
            policy_metadata["guide_shape"] = self.guide_architecture.to_dict()
        return Checkpoint(get_weights(self), {"study": "guidance", "policy": policy_metadata})


def load_policy(checkpoint: Checkpoint) -> GuidedPolicy:
    """Return the model in `checkpoint`, in evaluation mode."""
    metadata = checkpoint.metadata["policy"]
    architecture = Architecture.validate_values(metadata["shape"], "the stored architecture")
    guide_architecture = Architecture.validate_values(
        metadata.get("guide_shape", metadata["shape"]), "the stored architecture of the guide"
    )
    # Weight initialization must not advance a generator of the caller, on any default device.
    with torch.device("cpu"), torch.random.fork_rng([]):
        model = GuidedPolicy(
            metadata["kind"],
            architecture,
            metadata["vocabulary"],
            guide_architecture=guide_architecture,
        )
    return load_weights(model, checkpoint.arrays).eval()


def drop_traces(checkpoint: Checkpoint) -> Checkpoint:
    """Return `checkpoint` without its per-epoch arrays, whose names contain a slash."""
    weights = {name: array for name, array in checkpoint.arrays.items() if "/" not in name}
    return Checkpoint(weights, checkpoint.metadata)
