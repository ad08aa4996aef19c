"""Problems that attain a value: from a solved program, from a short list, or by search."""
