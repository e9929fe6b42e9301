"""Asteroid Dodge: a paddle avoids falling rocks."""
