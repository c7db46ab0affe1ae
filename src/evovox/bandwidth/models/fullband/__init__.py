"""The stages of the fullband model, which expands from any cutoff up to 20 kHz."""
