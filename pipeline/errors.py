"""How a job can end badly. Each message names the cause and the remedy."""


class JobError(Exception):
    exit_status = 1


class JobFailed(JobError):
    """It stopped while running. What was finished is kept."""


class JobRefused(JobError):
    """It was turned down before any work."""

    exit_status = 2


UNMET_REQUIREMENT_STATUS = 3
