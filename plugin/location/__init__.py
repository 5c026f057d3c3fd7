"""Signatures: what each possible event does to the meters. They locate a change, and say what the meters can see."""
