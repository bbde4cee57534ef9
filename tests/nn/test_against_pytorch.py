"""Compares layers, losses, optimisers and saved weights with PyTorch."""

import numpy as np
import pytest
from support import assert_close, needs_llvm

import tinygrad_lite as tg
from tinygrad_lite import nn

torch = pytest.importorskip("torch")
F = torch.nn.functional
RNG = np.random.default_rng(0)
X = RNG.normal(size=(10, 3))
REGRESSION_TARGETS = RNG.normal(size=(10, 2))
LOSSES = {
    "half_squared_error": (REGRESSION_TARGETS, lambda out, t: ((out - t) ** 2).sum(1).mean() / 2),
    "mse": (REGRESSION_TARGETS, F.mse_loss),
    "cross_entropy": (REGRESSION_TARGETS.argmax(1), F.cross_entropy),
    "binary_cross_entropy_with_logits": (1.0 * (REGRESSION_TARGETS > 0), F.binary_cross_entropy_with_logits),
    "hinge": (np.sign(REGRESSION_TARGETS), lambda out, t: F.relu(1 - t * out).mean()),
}
OPTIMIZERS = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "weight_decay": 0.01}),
    ("Adam", {"betas": (0.8, 0.99), "weight_decay": 0.01}),
    ("AdamW", {}),
]


class TorchMLP(torch.nn.Module):
    def __init__(self, activation=torch.tanh):
        super().__init__()
        self.activation = activation
        self.layers = torch.nn.ModuleList([torch.nn.Linear(3, 4), torch.nn.Linear(4, 2)]).double()

    def forward(self, x):
        return self.layers[1](self.activation(self.layers[0](x)))


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=needs_llvm)])
@pytest.mark.parametrize(("optimizer", "hyperparameters"), OPTIMIZERS)
@pytest.mark.parametrize("loss", LOSSES)
def test_fifty_training_steps_match_pytorch(loss, optimizer, hyperparameters, compiled):
    (y, torch_loss) = LOSSES[loss]
    torch_model = TorchMLP()
    model = nn.MLP(3, [4, 2], seed=1)
    torch_model.load_state_dict({key: torch.tensor(array) for key, array in model.state_dict().items()})
    torch_optimizer = getattr(torch.optim, optimizer)(torch_model.parameters(), lr=0.05, **hyperparameters)
    expected = []
    for batch in [slice(0, 6), slice(6, 10)] * 25:
        torch_optimizer.zero_grad()
        batch_loss = torch_loss(torch_model(torch.tensor(X[batch])), torch.tensor(y[batch]))
        batch_loss.backward()
        torch_optimizer.step()
        expected.append(batch_loss.item() * len(X[batch]) / 10)
    optimizer = getattr(nn, optimizer)(model.parameters(), lr=0.05, **hyperparameters)
    history = nn.fit(
        model, X, y, loss=loss, optimizer=optimizer, epochs=25, batch_size=6, shuffle=False, compiled=compiled
    )
    assert_close(history.loss, np.reshape(expected, (25, 2)).sum(axis=1))
    for key, array in model.state_dict().items():
        assert_close(array, torch_model.state_dict()[key])


@pytest.mark.parametrize(
    ("model", "torch_model", "shape"),
    [
        *(
            (nn.MLP(3, [4, 2], name), TorchMLP(getattr(F, name)), (3,))
            for name in ("relu", "leaky_relu", "gelu", "softplus")
        ),
        (nn.MLP(3, [4, 2], bias="shared", biases=[0.1, 0.2]), TorchMLP(), (3,)),
        (nn.Sequential(nn.Layer(3, 2, "linear")), torch.nn.Sequential(torch.nn.Linear(3, 2)), (3,)),
        (nn.Conv2d(2, 3, (2, 3), stride=2, padding=1), torch.nn.Conv2d(2, 3, (2, 3), 2, 1), (2, 5, 6)),
        (nn.RNN(2, 3), torch.nn.RNN(2, 3, batch_first=True), (4, 2)),
    ],
)
def test_saved_weights_round_trip_through_pytorch(model, torch_model, shape, tmp_path):
    from safetensors.torch import load_file

    rows = RNG.normal(size=(3, *shape))
    torch_model = torch_model.double()

    def assert_same_outputs():
        outputs = torch_model(torch.tensor(rows))
        assert_close(model.predict(rows), (outputs[0] if isinstance(outputs, tuple) else outputs).detach())

    initial_state = {key: tensor.clone() for key, tensor in torch_model.state_dict().items()}
    model.save(tmp_path / "weights.safetensors")
    torch_model.load_state_dict(load_file(tmp_path / "weights.safetensors"))
    assert_same_outputs()
    if len(model.parameters()) == sum(tensor.numel() for tensor in initial_state.values()):
        torch_model.load_state_dict(initial_state)
        model.load_state_dict(initial_state)
        assert_same_outputs()


def encode_one_hot(class_index):
    return [float(i == class_index) for i in range(6)]


TIED_PIXELS = np.random.default_rng(1).integers(3, size=(2, 5, 6)).astype(float)
PROBABILITIES = np.array([0.0, 1.0, 1e-9, 0.3, 1.0, 1 - 1e-14])
TARGETS = [0.0, 1.0, 1.0, 0.4, 0.0, 0.0]


@pytest.mark.parametrize("transform", [lambda f: f, tg.jit], ids=["eager", "compiled"])
@pytest.mark.parametrize(
    ("function", "torch_function", "point"),
    [
        *(
            (nn.MaxPool2d(*pool_arguments), torch.nn.MaxPool2d(*pool_arguments), TIED_PIXELS)
            for pool_arguments in ([2], [3, 2, 1], [(2, 3), 1])
        ),
        (lambda x: tg.max(x.flat), torch.amax, TIED_PIXELS),
        (lambda x: tg.min(x.flat), torch.amin, TIED_PIXELS),
        (lambda x: tg.pick(x, 1), lambda x: x[1], TIED_PIXELS[0]),
        (
            lambda p: nn.binary_cross_entropy(p, TARGETS),
            lambda p: F.binary_cross_entropy(p, torch.tensor(TARGETS, dtype=torch.float64)),
            PROBABILITIES,
        ),
        *(
            (
                lambda z, t=t: nn.cross_entropy(tg.softmax(z), t),
                lambda z: F.cross_entropy(z, torch.tensor(2)),
                z,
            )
            for t in (2, encode_one_hot(2))
            for z in (PROBABILITIES, 900 * PROBABILITIES)
        ),
    ],
)
def test_pooling_and_loss_jacobians_match_pytorch(function, torch_function, point, transform):
    torch_point = torch.tensor(point)
    assert_close(transform(function)(point), torch_function(torch_point))
    assert_close(
        transform(tg.jacobian(function))(point),
        torch.autograd.functional.jacobian(torch_function, torch_point),
    )


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=needs_llvm)])
def test_embedding_training_matches_pytorch(compiled):
    model = nn.Sequential(nn.Embedding(7, 4, seed=0), nn.Flatten(), nn.Layer(12, 3, "softmax", seed=0))
    torch_model = torch.nn.Sequential(
        torch.nn.Embedding(7, 4), torch.nn.Flatten(), torch.nn.Linear(12, 3)
    ).double()
    torch_model.load_state_dict({key: torch.tensor(array) for key, array in model.state_dict().items()})
    tokens = np.random.default_rng(0).integers(6, size=(9, 3))
    classes = np.arange(9) % 3
    optimizer = torch.optim.Adam(torch_model.parameters(), 0.01)
    for _ in range(20):
        optimizer.zero_grad()
        F.cross_entropy(torch_model(torch.tensor(tokens)), torch.tensor(classes)).backward()
        optimizer.step()
    nn.fit(model, tokens, classes, epochs=20, compiled=compiled)
    for key, array in model.state_dict().items():
        assert_close(array, torch_model.state_dict()[key])
