"""The ways to reach a model: over HTTP, in the simulator, or on llama.cpp in a child process."""
