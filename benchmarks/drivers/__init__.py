"""What real GPUs' compilers make of our kernels. Mesa's drivers compile for pretend devices, and run nothing.

chips, mesa         the devices, and the installation of their drivers
models, networks    what is compiled
worker, reports     a driver's statistics and assembly for each kernel
listings, spirv     the loops of that assembly, and of the shader
execution, counts   how often each loop runs, and so the instructions for a product
kernels, figures    those for each dispatch, and for the dispatches that have goals
survey, goals       the tables, which `jobs` fills
"""
