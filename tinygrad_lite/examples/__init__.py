"""Textbook networks, each a short program on the public API.

Each module defines `main()`, which runs and explains the example; `first_pass()`, which returns the loss
at the initial weights; and `WRT`, the label of the weight to differentiate with respect to.
"""

from importlib import import_module
from types import ModuleType

EXAMPLE_NAMES = (
    "mazur", "random_walk", "miller", "cs231n", "trask", "chain", "dag", "delta_rule", "lms", "bptt",
    "convolution", "gradient_check", "wheat_seeds", "transformer",
)  # fmt: skip


def load_example(name: str) -> ModuleType:
    """Import the example `name`, ignoring case and accepting hyphens for underscores."""
    module_name = name.lower().replace("-", "_")
    if module_name not in EXAMPLE_NAMES:
        raise ValueError(f"there is no example {name!r:.40}; there are {', '.join(EXAMPLE_NAMES)}")
    return import_module(f"{__name__}.{module_name}")
