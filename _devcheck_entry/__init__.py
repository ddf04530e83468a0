"""Entry points that must start without importing torch or compiling anything.

Importing ``torch_devcheck`` registers the ops and may build them, so the command line lives in this
package, which imports only the standard library until it is asked to work.

PYTEST_DONT_REWRITE: a session has imported it before pytest starts.
"""
