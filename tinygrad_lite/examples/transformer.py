"""A character-level transformer of about 4,000 parameters, written from Values and trained compiled.

It has one block of Vaswani et al.'s design (2017), with RMS normalisation before each sublayer.
"""

import random
from collections.abc import Sequence

import tinygrad_lite as tg
from tinygrad_lite import Value, nn

type Vector = list[Value]

ALPHABET = " abcdefghijklmnopqrstuvwxyz"
CONTEXT_LENGTH = 8
MODEL_WIDTH = 16
HEAD_COUNT = 2
TEXT = (
    "the gradient flows backwards from the error to every weight along each route it is multiplied by "
    "the local derivative and where routes meet their shares are added just this quick rule lets a maze "
    "of sixty neurons learn "
)
WRT = "out_o1[7]"


def apply_rms_norm(x: Vector) -> Vector:
    scale = 1 / tg.sqrt(tg.dot(x, x) / len(x) + 1e-5)
    return [element * scale for element in x]


def add_vectors(left: Vector, right: Vector) -> Vector:
    return [x + y for x, y in zip(left, right)]


class Transformer(nn.Module):
    """Maps a sequence of token indices to the logits of the next token, at every position."""

    def __init__(self, seed: int = 0) -> None:
        generator = random.Random(seed)

        def create_layer(name: str, n_in: int, n_out: int, activation: str = "linear") -> nn.Layer:
            return nn.Layer(n_in, n_out, activation, bias=False, seed=generator.getrandbits(32), name=name)

        self.embed = create_layer("embed", len(ALPHABET), MODEL_WIDTH)
        self.position_embeddings = [
            [Value(generator.gauss(0, 0.2)) for _ in range(MODEL_WIDTH)] for _ in range(CONTEXT_LENGTH)
        ]
        self.query = create_layer("q", MODEL_WIDTH, MODEL_WIDTH)
        self.key = create_layer("k", MODEL_WIDTH, MODEL_WIDTH)
        self.value = create_layer("v", MODEL_WIDTH, MODEL_WIDTH)
        self.mix = create_layer("m", MODEL_WIDTH, MODEL_WIDTH)  # the attention's output projection
        self.expand = create_layer("up", MODEL_WIDTH, 4 * MODEL_WIDTH, "relu")
        self.shrink = create_layer("down", 4 * MODEL_WIDTH, MODEL_WIDTH)
        self.head = create_layer("o", MODEL_WIDTH, len(ALPHABET))

    def forward(self, x: Sequence[int]) -> list[Vector]:
        keys, values, logits = [], [], []
        for token, position_embedding in zip(x, self.position_embeddings):
            # A comparison can be compiled, whereas indexing a list by `token` cannot.
            one_hot = [token == index for index in range(len(ALPHABET))]
            residual = add_vectors(self.embed(one_hot), position_embedding)
            normalized = apply_rms_norm(residual)
            keys.append(self.key(normalized))
            values.append(self.value(normalized))
            residual = add_vectors(
                residual, self.mix(compute_attention(self.query(normalized), keys, values))
            )
            residual = add_vectors(residual, self.shrink(self.expand(apply_rms_norm(residual))))
            logits.append(self.head(residual))
        return logits


def compute_attention(query: Vector, keys: list[Vector], values: list[Vector]) -> Vector:
    """Return the concatenated heads of scaled dot-product attention from `query` to `keys` and `values`."""
    head_size = MODEL_WIDTH // HEAD_COUNT
    outputs = []
    for start in range(0, MODEL_WIDTH, head_size):
        head = slice(start, start + head_size)
        attention_weights = tg.softmax([tg.dot(query[head], key[head]) * head_size**-0.5 for key in keys])
        outputs += [tg.dot(attention_weights, column) for column in zip(*(value[head] for value in values))]
    return outputs


def compute_loss(logits: list[Vector], next_tokens: Sequence[int]) -> Value:
    """Return the cross-entropy of `logits` against `next_tokens`, averaged over the positions."""
    mean_loss: Value = tg.mean([nn.cross_entropy(row, token) for row, token in zip(logits, next_tokens)])
    return mean_loss.named("loss")


def build_windows() -> tuple[list[list[int]], list[list[int]]]:
    """Return every window of CONTEXT_LENGTH tokens, and as targets the same windows shifted by one."""
    tokens = [ALPHABET.index(character) for character in TEXT]
    windows = [tokens[start : start + CONTEXT_LENGTH + 1] for start in range(len(tokens) - CONTEXT_LENGTH)]
    return [window[:-1] for window in windows], [window[1:] for window in windows]


def first_pass() -> Value:
    X, y = build_windows()
    return compute_loss(Transformer()(X[0]), y[0])


def train_model(model: Transformer, epochs: int, compiled: bool = True) -> nn.History:
    optimizer = nn.Adam(model.parameters(), lr=0.01)
    X, y = build_windows()
    return nn.fit(
        model,
        X,
        y,
        loss=compute_loss,
        optimizer=optimizer,
        epochs=epochs,
        batch_size=16,
        seed=0,
        compiled=compiled,
    )


def generate_text(model: Transformer, prompt: str, character_count: int) -> str:
    """Extend `prompt` by `character_count` characters, with greedy decoding."""
    text = prompt
    for _ in range(character_count):
        logits = model([ALPHABET.index(character) for character in text[-CONTEXT_LENGTH:]])[-1]
        text += ALPHABET[logits.index(max(logits))]
    return text


def main() -> None:
    model = Transformer()
    print(f"{len(model.parameters()):,} parameters. One logit's gradient:\n{tg.explain(first_pass(), WRT)}\n")
    print(train_model(model, epochs=100))
    print(generate_text(model, "the grad", 60))


if __name__ == "__main__":
    main()
