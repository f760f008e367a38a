"""Running a job: the driver, its scheduler, and the workers."""
