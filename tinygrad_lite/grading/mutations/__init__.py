"""Students' mistakes, as faults to inject into a calculation. Start with `catalogue`."""
