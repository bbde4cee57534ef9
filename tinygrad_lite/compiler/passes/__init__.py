"""Transform and analyse the IR before code generation."""
