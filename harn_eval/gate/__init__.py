"""Whether a release may go out."""
