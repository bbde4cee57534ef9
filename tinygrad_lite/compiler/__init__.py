"""The compiler behind `jit`, `predict` and `fit`.

Each stage is a package, which imports only from earlier ones: ir, tracing, guards, autodiff, passes, codegen
and runtime. The modules here drive them. docs/architecture.md follows one call through the stages.
"""
