"""Does a custom op check its arguments' devices, and put its outputs beside them?"""

from .plan import audit
from .result import AuditCase, AuditResult

__all__ = ["AuditCase", "AuditResult", "audit"]
