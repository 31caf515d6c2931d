"""One rewrite to a file. Each states its identity on top, with Q for quantize and DQ for dequantize."""
