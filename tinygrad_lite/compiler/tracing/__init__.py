"""Run the user's function on tracers, which record its operations as IR."""
