def candidates(default, linears, options):
    return [default]
