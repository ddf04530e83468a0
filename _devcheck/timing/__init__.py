"""The model behind --time-report: from a call to its kernels, and on to seconds. No torch."""
