"""Compile quantized models to SPIR-V, and run them on Vulkan."""
