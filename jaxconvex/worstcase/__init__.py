"""The worst case of a method over a class of problems: a proof, and an instance."""
