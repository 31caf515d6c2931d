"""Attention in one pass over the keys, with a running softmax and no scores in memory."""
