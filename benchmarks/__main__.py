"""Run the benchmarks, and print their tables as Markdown."""

import argparse
import os
import platform
import subprocess
import sys

SUITES = (
    "eager",
    "compiled",
    "data",
    "other_jobs",
    "shapes",
    "everyday",
    "marking",
    "backprop",
    "compiling",
    "transformer",
    "playground",
    "features",
)

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument(
    "suites", nargs="*", metavar="suite", help=f"any of {', '.join(SUITES)}; the default is all"
)
selected_suites = parser.parse_args().suites or SUITES
if unknown_suites := set(selected_suites) - set(SUITES):
    parser.error(f"no such suite: {', '.join(unknown_suites)}")

# These pin OpenBLAS to an older kernel on some machines, which would slow the peers.
for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(variable, None)
print(
    f"Python {platform.python_version()} on {platform.system()} {platform.machine()}, {os.cpu_count()} cores",
    flush=True,
)
# One process per suite, because the garbage collector traverses the objects of every imported library.
for suite in selected_suites:
    subprocess.run(
        [sys.executable, "-c", f"from benchmarks.{suite} import run_suite; run_suite()"], check=True
    )
