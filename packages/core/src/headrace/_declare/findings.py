"""Turning findings into errors and warnings."""

import warnings
from collections.abc import Iterable

from headrace._checks import user_location
from headrace._errors import ConfigurationError, HeadraceWarning
from headrace.ports import Diagnostic


def enforce(findings: Iterable[Diagnostic]) -> None:
    """Issue the warnings, and raise the first error."""
    for finding in findings:
        if finding.level == "error":
            raise ConfigurationError(finding.code, finding.message, finding.location)
        file, _, line = (finding.location or user_location()).rpartition(":")
        text = f"{finding.code}: {finding.message} ({file}:{line})"
        warnings.warn_explicit(text, HeadraceWarning, file, int(line))


def as_finding(error: ConfigurationError, location: str) -> Diagnostic:
    return Diagnostic(error.code, error.message, location=error.location or location)
