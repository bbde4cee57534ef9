"""The scalar autodiff engine. It imports nothing else from the package.

The readable reference, in reading order:
    ops       The op table: each op's forward function and partial derivatives.
    op        The `Op` record behind each entry of that table.
    node      What a graph node stores from the forward pass.
    value     `Value` and `record_op`: the forward pass.
    backward  Topological sorting and reverse accumulation: the backward pass.
    autodiff  The same accumulation for any number type, in reverse and in forward mode.

Fast paths, which give the reference's results and can be skipped on a first read:
    operators, fast_backward, fast_paths, fused_dot, slots

Support:
    comparison_log, context, floats, functions, ieee, nan_diagnostics, pickling, special, value_protocols
"""
