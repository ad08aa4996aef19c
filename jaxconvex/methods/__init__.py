"""The `init` and `step` of each method. A method never loops and knows nothing of trials."""
