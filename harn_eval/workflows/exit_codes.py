"""How a command ends."""

DONE, CRASHED, REFUSED, FAILED, UNDECIDED = 0, 1, 2, 3, 4
