"""A class of problems, as parts that each yield their interpolation conditions."""
