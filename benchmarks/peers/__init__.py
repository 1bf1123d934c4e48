"""The peers. Each is installed into `.peers`, and driven by a script in its own environment."""
