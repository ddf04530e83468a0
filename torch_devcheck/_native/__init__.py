"""Building and loading the native libraries, ahead of time or just in time."""
