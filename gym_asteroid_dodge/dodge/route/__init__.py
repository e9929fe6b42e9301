"""The Route: Asteroid Dodge with a hidden sequence of lanes to visit at fixed intervals."""
