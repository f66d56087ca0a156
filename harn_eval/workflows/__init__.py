"""What a user can do with a study, and the exit codes that say how it ended."""

DONE, CRASHED, REFUSED, FAILED, UNDECIDED = 0, 1, 2, 3, 4
