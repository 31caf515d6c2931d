"""The LiteRT front end, against LiteRT's reference kernels."""
