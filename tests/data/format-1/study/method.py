def train(seed, offset):
    return lambda observation: (seed + offset) % 3
