"""Findings: the record, how a culprit is explained, and the reports."""
