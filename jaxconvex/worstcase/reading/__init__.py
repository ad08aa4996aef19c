"""What a jaxpr does to vectors of unknown dimension, as sums of vectors and inner products."""
