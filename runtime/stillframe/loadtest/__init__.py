"""`stillframe loadtest`: a generated workload on the real runtime, or a recorded trace on a model of a cache."""
