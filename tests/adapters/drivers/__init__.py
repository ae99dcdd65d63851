"""One module a framework. `play(scene)` runs a real agent and gives what the model saw, and whether it paused."""
