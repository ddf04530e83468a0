"""Building and loading the native libraries, ahead of time or just in time.

Its modules import torch only when they are asked to work.
"""
