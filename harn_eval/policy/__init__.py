"""The rule that serves a certificate: building it, loading it and applying it."""
