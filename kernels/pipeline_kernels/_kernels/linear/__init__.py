"""The linear: every matmul and, with a sliding window fused into its input, every convolution."""
