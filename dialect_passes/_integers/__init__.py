"""Float arithmetic on dequantized codes, read as arithmetic on the codes themselves."""
