"""What the runtime supplies to the actors: stores, transports, tools, hooks, profiles, files and the clock."""
