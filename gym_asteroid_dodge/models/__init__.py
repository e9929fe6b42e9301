"""Classes whose import paths are stored in SB3 checkpoints and `VecNormalize` pickles. They must not move."""
