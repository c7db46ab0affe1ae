"""The per-frame runtime: framing, buffer layout, kernels, synthesis and the limiter."""
