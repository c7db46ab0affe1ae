"""Training of expander models by gradient descent, fine-tuning and neuroevolution."""
