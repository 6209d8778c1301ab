"""Ways to choose demonstrations. Each is a function from a `Selection` to rows."""
