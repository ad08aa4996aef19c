"""A loss, a distribution, a domain and their constants, as one pytree."""
