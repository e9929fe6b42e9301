"""The bundled agents: checkpoints in RL Zoo's layout, and their stored results."""
