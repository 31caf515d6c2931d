"""Static int8 activations: casts whose scales come from calibration.

`inputs` and `chains` say which tensors become codes, `groups` which of them share their scales, and `ranges`
what those are. `plan` joins these, and `epilogue` and `casts` change the IR.
"""
