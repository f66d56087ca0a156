"""Upgrades what earlier releases stored, as it is loaded. No other code names an earlier release or format.

Any layer may import these modules, so they import nothing above `tally`. This file stays empty, and `policies` uses
only the standard library, so that loading a policy is quick.
"""
