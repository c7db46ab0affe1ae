"""The stages of the thesis model, and of the classical methods that the thesis reviews."""
