"""Which thresholds the rows prove, and the checks that can withdraw them."""
