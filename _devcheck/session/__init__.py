"""One run across all its processes: settings, what was found, the verdict. Imports no torch."""
