"""Mark hand calculations of backpropagation, and diagnose the cause of each wrong answer.

`checker.check` parses the keys (`keys`) and the numbers (`answers`), `marker` gives each answer a verdict
within a `tolerance`, and `scoring` builds the report. For a wrong answer, `diagnosis` has the
`fault_simulator` replay the calculation with the faults in `mutations.catalogue`, which is where to add a
cause of error. `class_marking` marks a whole class, and the `worksheet` package prints exercises.
"""

from ..chain_rule.report import Finding, Report
from .checker import check
from .class_marking import Marks, mark

__all__ = ["Finding", "Marks", "Report", "check", "mark"]
