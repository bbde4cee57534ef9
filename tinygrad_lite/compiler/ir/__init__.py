"""The intermediate representation: its ops, a builder, a printer, a verifier and the rewrite driver."""
