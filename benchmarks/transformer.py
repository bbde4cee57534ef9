"""The example transformer's training step: compiled, eager, and the same model in PyTorch."""

from functools import partial

import torch
from torch.nn import functional

from tinygrad_lite import nn
from tinygrad_lite.examples import transformer as example

from .timing import (
    assert_results_match,
    format_duration,
    measure_mean_seconds,
    measure_seconds,
    print_row,
    print_table_header,
)

BATCH_SIZE = 16


def compute_torch_logits(weights, tokens):
    def normalize(x):
        return functional.rms_norm(x, [example.MODEL_WIDTH], eps=1e-5)

    residual = weights["embed.weight"].T[tokens] + weights["position_embeddings"]
    normalized = normalize(residual)
    projections = [
        (normalized @ weights[f"{name}.weight"].T).unflatten(-1, (example.HEAD_COUNT, -1)).transpose(1, 2)
        for name in ("query", "key", "value")
    ]
    attended = (
        functional.scaled_dot_product_attention(*projections, is_causal=True).transpose(1, 2).flatten(2)
    )
    residual = residual + attended @ weights["mix.weight"].T
    residual = (
        residual + (normalize(residual) @ weights["expand.weight"].T).relu() @ weights["shrink.weight"].T
    )
    return residual @ weights["head.weight"].T


def run_suite():
    X, y = (rows[: len(rows) // BATCH_SIZE * BATCH_SIZE] for rows in example.build_windows())
    model = example.Transformer()
    steps_per_epoch = len(X) // BATCH_SIZE
    weights = {key: torch.tensor(array, requires_grad=True) for key, array in model.state_dict().items()}
    batches = list(zip(torch.tensor(X).split(BATCH_SIZE), torch.tensor(y).split(BATCH_SIZE)))

    def train_in_torch(epochs):
        optimizer = torch.optim.Adam(weights.values(), 0.001)
        for tokens, next_tokens in batches * epochs:
            optimizer.zero_grad()
            logits = compute_torch_logits(weights, tokens)
            functional.cross_entropy(logits.flatten(0, 1), next_tokens.flatten()).backward()
            optimizer.step()

    def train_in_tinygrad(epochs, compiled=True):
        settings = {"epochs": epochs, "batch_size": BATCH_SIZE, "shuffle": False, "progress": False}
        nn.fit(
            model,
            X,
            y,
            loss=example.compute_loss,
            optimizer=nn.Adam(model.parameters()),
            compiled=compiled,
            **settings,
        )

    compile_seconds = measure_seconds(partial(train_in_tinygrad, 0))
    train_in_tinygrad(1)
    train_in_torch(1)
    assert_results_match(
        "transformer",
        {
            "ours": model.state_dict()["position_embeddings"],
            "PyTorch": weights["position_embeddings"].detach(),
        },
    )
    functions = {
        "setup": partial(train_in_tinygrad, 0),
        "ours": partial(train_in_tinygrad, 500),
        "PyTorch": partial(train_in_torch, 50),
    }
    times = measure_mean_seconds(functions | {"eager": partial(train_in_tinygrad, 1, False)}, rounds=3)
    title = f"Transformer: {len(model.parameters()):,} parameters, batch {BATCH_SIZE}, Adam, time per step"
    print_table_header(title, "Compiled", "Eager", "PyTorch", "Compiling")
    epoch_seconds = (times["ours"] - times["setup"]) / 500, times["eager"], times["PyTorch"] / 50
    print_row(
        *(format_duration(elapsed / steps_per_epoch) for elapsed in epoch_seconds),
        format_duration(compile_seconds),
    )
