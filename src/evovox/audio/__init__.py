"""Audio input and output: files, pipes, metadata, corpora and batches of files."""
