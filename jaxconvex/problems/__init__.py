"""A source of losses, a domain, a penalty and constants, as one pytree."""
