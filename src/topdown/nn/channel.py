"""The discrete message channel from a guide to a learner, and the gate that opens it.

In the notation of Kolb et al. (2019), `Guide` is G of equation 2, `MessageEncoder` is Enc, and
`RequestGate` is G of equation 4. Their input `representation` is the trunk's output r.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from topdown.nn.encoders import Architecture, make_trunk
from topdown.nn.layers import make_head

TOKEN_COUNT = 3  # possible tokens for each of a message's two words
MESSAGE_COUNT = TOKEN_COUNT**2  # the words (a, b) form message TOKEN_COUNT * a + b
_MIN_INVERSE_TEMPERATURE = 0.2  # of the Gumbel-softmax relaxation
_MIN_UNIFORM_SAMPLE = 1e-20  # keeps the logarithm finite


def straight_through(hard: Tensor, soft: Tensor) -> Tensor:
    """The straight-through estimator: exactly the value of `hard`, with the gradient of `soft`."""
    return hard.to(soft) + (soft - soft.detach())


def _sample_word(logits: Tensor, inverse_temperature: Tensor) -> Tensor:
    """Sample a one-hot [frame, token] word by straight-through Gumbel-softmax."""
    uniform = torch.rand_like(logits).clamp_(min=_MIN_UNIFORM_SAMPLE)
    perturbed_logits = logits - uniform.log_().neg_().log_()  # -log(-log(u)) is Gumbel noise
    hard = functional.one_hot(perturbed_logits.argmax(1), TOKEN_COUNT)
    soft = (perturbed_logits * inverse_temperature).softmax(1)
    return straight_through(hard, soft)


class RequestGate(nn.Sequential):
    """Maps r to the gate g, as [frame, 1]: exactly 1 to request a message, and otherwise 0."""

    def __init__(self, input_size: int, bias: float) -> None:
        """`bias` is the initial bias of the output logit; a positive value favours requests."""
        super().__init__(*make_head(input_size, 1))
        nn.init.constant_(self.get_parameter("2.bias"), bias)

    def compute_probability(self, representation: Tensor) -> Tensor:
        """Return the sigmoid before the threshold, as [frame, 1]."""
        return super().forward(representation).sigmoid()

    def forward(self, input: Tensor) -> Tensor:
        probability = self.compute_probability(input)
        return straight_through(probability > 0.5, probability)


class Guide(nn.Module):
    """Emits a two-word message, whose second word is conditioned on the first.

    The methods take the output of `self.trunk`, which the caller runs on a batch or step by step.
    """

    def __init__(self, architecture: Architecture, vocab_size: int) -> None:
        super().__init__()
        self.trunk = make_trunk(architecture, vocab_size)
        self.words = nn.Linear(architecture.memory, TOKEN_COUNT + MESSAGE_COUNT + 1)

    def _compute_logits(self, representation: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the logits of the first word, of the second word and of the inverse temperature.

        Their shapes are [frame, first word], [frame, first word, second word] and [frame, 1].
        """
        outputs = self.words(representation)
        first, second, temperature = outputs.split([TOKEN_COUNT, MESSAGE_COUNT, 1], dim=1)
        return first, second.view(-1, TOKEN_COUNT, TOKEN_COUNT), temperature

    def compute_log_probabilities(self, representation: Tensor) -> Tensor:
        """Return the log probability of every message, as [frame, message]."""
        first_logits, second_logits, _ = self._compute_logits(representation)
        joint = first_logits.log_softmax(1)[:, :, None] + second_logits.log_softmax(2)
        return joint.flatten(1)

    def forward(self, representation: Tensor) -> Tensor:
        """Return one-hot [frame, message]: a sample in training mode, else the most probable."""
        if not self.training:
            messages = self.compute_log_probabilities(representation).argmax(1)
            return functional.one_hot(messages, MESSAGE_COUNT).to(representation)

        first_logits, second_logits, temperature_logit = self._compute_logits(representation)
        inverse_temperature = functional.softplus(temperature_logit) + _MIN_INVERSE_TEMPERATURE
        first_word = _sample_word(first_logits, inverse_temperature)[:, :, None]
        conditional_logits = (first_word * second_logits).sum(1)
        second_word = _sample_word(conditional_logits, inverse_temperature)[:, None, :]
        return (first_word * second_word).flatten(1)


class MessageEncoder(nn.Module):
    """Encodes a message's two words with a gated recurrent unit (GRU).

    There are only `MESSAGE_COUNT` messages, so it encodes each once and returns the whole table.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(TOKEN_COUNT, width)
        self.reader = nn.GRUCell(width, width)

    def forward(self) -> Tensor:
        """Return Enc(m) for every message m, as [message, width]."""
        embeddings = self.embedding.weight
        second_words = embeddings.repeat(TOKEN_COUNT, 1)
        states_after_first_word = self.reader(embeddings).repeat_interleave(TOKEN_COUNT, 0)
        return self.reader(second_words, states_after_first_word)
