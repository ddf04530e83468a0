"""Findings as data, and their text, JSON and SARIF forms. Imports no torch."""
