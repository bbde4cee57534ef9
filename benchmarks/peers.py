"""The workloads in JAX, CasADi and PyTorch, each in that library's fastest idiom.

A trainer is a function from an epoch count to the trained weights.
"""

import contextlib
import tempfile
import time

import numpy as np

from .workloads import simulate_pendulum, step_pendulum

casadi_compile_seconds = {}  # by workload
_BUILD_DIRECTORY = tempfile.TemporaryDirectory()


def _apply_optimizer_step(workload, xp, weight, grad, first_moment, second_moment, step_number):
    """Return the updated weight and Adam moments. `xp` is the array module."""
    if workload.optimizer == "SGD":
        return weight - workload.learning_rate * grad, first_moment, second_moment
    first_moment = 0.9 * first_moment + 0.1 * grad
    second_moment = 0.999 * second_moment + 0.001 * grad * grad
    step_size = workload.learning_rate / (1 - 0.9**step_number)
    denominator = xp.sqrt(second_moment / (1 - 0.999**step_number)) + 1e-8
    return weight - step_size * first_moment / denominator, first_moment, second_moment


def import_jax():
    """Return `jax` and `jax.numpy`, with float64 enabled."""
    import jax

    jax.config.update("jax_enable_x64", True)
    return jax, jax.numpy


def build_jax_trainer(workload, weights, X, y):
    """Return a trainer that is one `jit` around a `lax.scan` over epochs and batches."""
    jax, jnp = import_jax()
    activations = {"sigmoid": jax.nn.sigmoid, "relu": jax.nn.relu, "tanh": jnp.tanh, "linear": lambda x: x}
    activations["gelu"] = lambda x: jax.nn.gelu(x, approximate=False)
    if workload.loss == "cross_entropy":
        y = np.eye(workload.sizes[-1])[y]
    batches = [
        jnp.asarray(array.reshape(workload.steps_per_epoch, workload.batch_size, -1)) for array in (X, y)
    ]
    initial_weights = [jnp.asarray(array.T) for array in weights]

    def compute_loss(weights, x, targets):
        for i in range(0, len(weights), 2):
            name = workload.activation if i < len(weights) - 2 else workload.output_activation
            x = activations[name](x @ weights[i] + weights[i + 1])
        if workload.loss == "cross_entropy":
            return -(jax.nn.log_softmax(x) * targets).sum() / workload.batch_size
        if workload.loss == "hinge":
            return jax.nn.relu(1 - targets * x).mean()
        if workload.loss == "mse":
            return ((x - targets) ** 2).mean()
        return 0.5 * ((x - targets) ** 2).sum() / workload.batch_size

    def run_step(carry, batch):
        weights, first_moments, second_moments, step_count = carry
        value, grads = jax.value_and_grad(compute_loss)(weights, *batch)
        updated = [
            _apply_optimizer_step(workload, jnp, *state, step_count + 1)
            for state in zip(weights, grads, first_moments, second_moments)
        ]
        return (*map(list, zip(*updated)), step_count + 1), value

    def train(weights, batches, epochs):
        def run_epoch(carry, _):
            if workload.steps_per_epoch == 1:
                return run_step(carry, [array[0] for array in batches])
            carry, values = jax.lax.scan(run_step, carry, batches)
            return carry, values.mean()

        zeros = [jnp.zeros_like(w) if workload.optimizer == "Adam" else None for w in weights]
        return jax.lax.scan(run_epoch, (weights, zeros, zeros, 0.0), length=epochs)

    compiled = jax.jit(train, static_argnums=2)
    return lambda epochs: [np.asarray(w).T for w in compiled(initial_weights, batches, epochs)[0][0]]


def compile_with_casadi(name, inputs, outputs):
    """Compile a function from the symbols `inputs` to `outputs` with the C compiler.

    Return the call and its input and output arrays. It uses CasADi's buffers, which avoid conversions.
    """
    import casadi

    options = {"jit": True, "compiler": "shell", "jit_cleanup": False}
    options["jit_options"] = {"flags": ["-O2", "-march=native"], "cleanup": False}
    start_time = time.perf_counter()
    with contextlib.chdir(_BUILD_DIRECTORY.name):
        function = casadi.Function(name, inputs, outputs, options)
    casadi_compile_seconds[name] = casadi_compile_seconds.get(name, 0) + time.perf_counter() - start_time
    buffer, evaluate = function.buffer()
    input_buffers, output_buffers = (
        [np.zeros(symbol.numel()) for symbol in symbols] for symbols in (inputs, outputs)
    )
    for bind, arrays in ((buffer.set_arg, input_buffers), (buffer.set_res, output_buffers)):
        for index, array in enumerate(arrays):
            bind(index, memoryview(array))
    return (
        lambda keep_alive=(function, buffer, input_buffers, output_buffers): evaluate(),
        input_buffers,
        output_buffers,
    )


def build_casadi_trainer(workload, weights, X, y):
    """Return a trainer that folds one SGD step over thousands of batches. Batch size 1 uses scalar code."""
    import casadi

    create_symbol = casadi.SX.sym if workload.batch_size == 1 else casadi.MX.sym
    flat_weights = create_symbol("w", sum(w.size for w in weights))
    x = create_symbol("x", workload.sizes[0], workload.batch_size)
    targets = create_symbol("t", workload.sizes[-1], workload.batch_size)
    activations = {
        "sigmoid": lambda z: 1 / (1 + casadi.exp(-z)),
        "relu": lambda z: casadi.fmax(z, 0),
        "linear": lambda z: z,
    }
    end_offsets = np.cumsum([w.size for w in weights]).tolist()
    weight_slices = casadi.vertsplit(flat_weights, [0, *end_offsets])
    out = x
    for i in range(0, len(weights), 2):
        weight_matrix = weight_slices[i].reshape(weights[i].shape[::-1]).T
        net = weight_matrix @ out + casadi.repmat(weight_slices[i + 1], 1, workload.batch_size)
        out = activations[workload.activation if i < len(weights) - 2 else workload.output_activation](net)
    if workload.loss == "cross_entropy":
        y = np.eye(workload.sizes[-1])[y]
        losses = casadi.log(casadi.sum1(casadi.exp(out))) - casadi.sum1(out * targets)
    elif workload.loss == "hinge":
        losses = casadi.fmax(1 - targets * out, 0)
    else:
        losses = 0.5 * casadi.sum1((out - targets) ** 2)
    gradient = casadi.gradient(casadi.sum2(losses) / workload.batch_size, flat_weights)
    updated_weights = flat_weights - workload.learning_rate * gradient
    step = casadi.Function("step", [flat_weights, x, targets], [updated_weights])

    def compile_epochs(epochs):
        folded = step.fold(epochs * workload.steps_per_epoch)
        inputs = folded.mx_in()
        call, input_buffers, [result] = compile_with_casadi(workload.name, inputs, [folded(*inputs)])
        input_buffers[1][:], input_buffers[2][:] = (np.tile(array.ravel(), epochs) for array in (X, y))
        return call, input_buffers[0], result

    epochs_per_call = max(1, 1024 // workload.row_count)
    calls_by_epoch_count = {epochs: compile_epochs(epochs) for epochs in {1, epochs_per_call}}

    def train(epochs):
        trained_weights = np.concatenate([w.ravel() for w in weights])
        for epoch_count in [epochs_per_call] * (epochs // epochs_per_call) + [1] * (epochs % epochs_per_call):
            call, weight_buffer, result = calls_by_epoch_count[epoch_count]
            weight_buffer[:] = trained_weights
            call()
            trained_weights = result
        return [
            weight_slice.reshape(w.shape)
            for weight_slice, w in zip(np.split(trained_weights.copy(), end_offsets[:-1]), weights)
        ]

    return train


def build_torch_trainer(workload, weights, X, y):
    import torch
    from torch.nn import functional

    batches = list(
        zip(torch.tensor(X).split(workload.batch_size), torch.tensor(y).split(workload.batch_size))
    )
    activations = {"sigmoid": torch.sigmoid, "relu": torch.relu, "tanh": torch.tanh, "gelu": functional.gelu}
    losses = {
        "cross_entropy": functional.cross_entropy,
        "mse": functional.mse_loss,
        "hinge": lambda out, targets: torch.relu(1 - targets * out).mean(),
        "half_squared_error": lambda out, targets: (
            functional.mse_loss(out, targets, reduction="sum") * (0.5 / workload.batch_size)
        ),
    }

    def train(epochs):
        tensors = [torch.tensor(w, requires_grad=True) for w in weights]
        optimizer = getattr(torch.optim, workload.optimizer)(tensors, workload.learning_rate)
        for x, targets in batches * epochs:
            for i in range(0, len(tensors), 2):
                x = functional.linear(x, tensors[i], tensors[i + 1])
                name = workload.activation if i < len(tensors) - 2 else workload.output_activation
                x = x if name == "linear" else activations[name](x)
            optimizer.zero_grad()
            losses[workload.loss](x, targets).backward()
            optimizer.step()
        return [tensor.detach().numpy() for tensor in tensors]

    return train


def build_jax_pendulum(point):
    jax, jnp = import_jax()

    def simulate(point):
        def step(state, _):
            return step_pendulum(*state, point, jnp.sin), None

        return jax.lax.scan(step, (1.0, 0.0), length=1000)[0][0] ** 2

    compiled = jax.jit(jax.value_and_grad(simulate))
    device_point = jnp.asarray(point)
    return lambda: jax.block_until_ready(compiled(device_point))


def build_casadi_pendulum(point):
    import casadi

    symbols = casadi.SX.sym("point", 2)
    value = simulate_pendulum(symbols, casadi.sin)
    call, [input_buffer], output_buffers = compile_with_casadi(
        "pendulum", [symbols], [value, casadi.gradient(value, symbols)]
    )
    input_buffer[:] = point
    return lambda: call() or output_buffers
