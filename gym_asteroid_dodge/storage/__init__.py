"""Locating, reading and writing trained agents on disk and on the Hub. Nothing here executes code from a file."""
