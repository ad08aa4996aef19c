"""Problems that attain a value: from a catalogue, from a solved program, or by search."""
