"""Differentiate the IR, in forward mode (JVP) or reverse mode (VJP).

From the lowest module to the highest:

    scalar.py               partials of scalar ops, and sums of their products
    accumulator.py          the tangent or adjoint of one instruction, while contributions arrive
    sweep.py                propagation through a graph, which applies a rule to each edge
    loop_rules.py           the JVP and VJP of loops
    rules.py                the table of JVP and VJP rules, keyed by op type
    array_jacobian.py       the choice of mode for a Jacobian with axes or loops
    jacobian.py             the entry point of every Jacobian, and its NaN guard
    trace.py                the trace that `tg.grad` calls
    derivative_programs.py  the JVP and VJP of a finished program
"""
