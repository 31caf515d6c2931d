"""`pipeline check-device`: every family of kernels on the user's device, against numpy.

problems   small programs, each with its inputs and numpy's result
checks     the table of them, with their sizes and bounds
compiling  from a check to its kernels
worker     runs them in a process that a driver may crash
report     compares, and finds which features to turn off
"""
