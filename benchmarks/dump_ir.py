"""Write the LLVM IR of every benchmark program to a directory, with addresses normalised.

A refactoring of the compiler should leave it unchanged:

    python -m benchmarks.dump_ir before; …; python -m benchmarks.dump_ir after; diff -r before after
"""

import argparse
import re
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
from llvmlite import binding

import tinygrad_lite as tg
from tinygrad_lite import nn
from tinygrad_lite.examples import transformer

from . import compiling, data, jobs, other_jobs, workloads

_ADDRESS = re.compile(r"\bi64 \d{12,} to ptr")


def iterate_programs() -> Iterator[tuple[str, Callable[[], object]]]:
    """Yield each program's name, and a function that compiles it."""
    for index, job in enumerate([*jobs.JOBS, *other_jobs.JOBS]):
        yield f"data_{index}", data.build_tinygrad_call(job, job.size)
    for index, (build_function, derivative) in enumerate(other_jobs.MAP_JOBS.values()):
        row_function = build_function(np, tg.scan)
        compiled = tg.jit(getattr(tg, derivative)(row_function) if derivative else row_function)
        yield f"map_{index}", partial(compiled.map, np.full((1000, 2), 0.5))
    for index, workload in enumerate(
        [*workloads.HEADLINE_WORKLOADS, workloads.WIDE_WORKLOAD, *workloads.OTHER_WORKLOADS]
    ):
        yield f"fit_{index}", partial(workload.fit, workload.build_model(), 1, compiled=True)
    yield "predict", partial(nn.MLP(64, [32, 10], seed=0).predict, np.ones((100, 64)), compiled=True)
    pendulum = tg.jit(tg.value_and_grad(workloads.scan_pendulum))
    yield "pendulum", partial(pendulum, np.array(workloads.PENDULUM_POINT))
    yield (
        "irregular",
        partial(tg.jit(tg.grad(partial(compiling.build_irregular_graph, node_count=5000))), [0.3, 0.5, 0.7]),
    )
    X, y = (rows[:32] for rows in transformer.build_windows())
    options = {
        "loss": transformer.compute_loss,
        "epochs": 1,
        "batch_size": 16,
        "compiled": True,
        "progress": False,
    }
    yield "transformer", partial(nn.fit, transformer.Transformer(), X, y, **options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("output_directory", type=Path)
    output_directory = parser.parse_args().output_directory
    output_directory.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore", RuntimeWarning)  # the irregular graph overflows
    start = time.process_time()
    for name, compile_program in iterate_programs():
        with mock.patch.object(binding, "parse_assembly", wraps=binding.parse_assembly) as parse_assembly:
            compile_program()
        source = "\n".join(call.args[0] for call in parse_assembly.call_args_list)
        (output_directory / f"{name}.ll").write_text(_ADDRESS.sub("i64 ADDRESS to ptr", source), "utf-8")
    print(f"Compiling and running every program once took {time.process_time() - start:.1f} s of CPU time.")


if __name__ == "__main__":
    main()
