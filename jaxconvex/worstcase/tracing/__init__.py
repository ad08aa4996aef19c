"""From the jaxpr of a step to its coefficients. What is not positively known ends the proof."""
