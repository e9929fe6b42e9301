"""Paddle Breakout: a paddle keeps a ball in play until it has broken every brick."""
