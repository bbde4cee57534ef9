"""Static analysis of a forward pass: the data that it can read on any branch, and its side effects.

`interpreter` evaluates bytecode on references to the model's real objects, and runs none of it. It calls
the operations that `base` declares, and that `attributes`, `subscripts`, `calls` and `escapes` implement.
`access_analysis` combines those into one class, and `accesses` holds the result.
"""
