"""A bound as a value: its constants, hypotheses and quantities, and the catalogue of bounds."""
