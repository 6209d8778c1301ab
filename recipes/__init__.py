"""The project's evidence. Each recipe is one command, and writes to `results/`."""
