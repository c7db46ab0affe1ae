"""Creates the pretrained word encoder: `label` clusters speech, and `train` fits the encoder."""
