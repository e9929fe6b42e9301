"""The benchmark's reference methods. Each file uses only the public API, so that you can copy it and change it."""
