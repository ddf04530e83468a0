"""The one exit policy, for `devcheck run`, `devcheck report` and pytest."""

from _devcheck.findings.record import Finding, Report

from .settings import Settings

EXIT_NOT_SIMULATED = 3


def failures(report: Report, settings: Settings) -> list[Finding]:
    return [each for each in report.new if settings.fails_for(each.severity)]


def fails(report: Report, settings: Settings) -> bool:
    """Whether the report alone fails a run."""
    return bool(report.lost or (failures(report, settings) and not settings.exit_zero))


def exit_status(report: Report, settings: Settings, status: int) -> int:
    """For a program that ended with `status`, which no finding turns into a success."""
    is_stopped_by_a_gap = any(
        each.kind == "not-simulated" and not (each.caught if status else each.known)
        for each in report.findings
    )
    # That status says that the program is not at fault, so it must not cover a bug.
    has_bug = any(
        each.kind != "not-simulated" and not each.caught for each in failures(report, settings)
    )
    if is_stopped_by_a_gap and not report.lost and (settings.exit_zero or not has_bug):
        return EXIT_NOT_SIMULATED
    return status or int(fails(report, settings))
