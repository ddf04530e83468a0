"""One run across all its processes: settings, what was found, the exit status. Imports no torch."""
