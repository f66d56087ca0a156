"""Sizes past which a run is refused instead of attempted."""

STUDY_BYTES = 1 << 20
RECORD_BYTES = 64 << 20
WORKBOOK_BYTES = 2 << 30
NESTING = 100
GROUPS = 100_000
FAMILY = 10_000_000
ROWS = 10**12
STAIRCASE_ROWS = 100_000_000
TIME_BLOCKS = 1_000
JOBS = 10_000
SLICE_VALUES = 1_000

# Not a refusal: up to so many rows and bytes, copies are looked for in their unused columns too.
WHOLE_ROWS = 500_000
WHOLE_BYTES = 64 << 20
# Nor this: the sample's largest weight is offered as the design's if so many units have it, as in a stratum.
FEWEST_IN_STRATUM = 5
# Nor this: a figure shows this many groups, since more would be unreadable.
PANELS = 12
# With more groups than this, only that many keep their curves.
CURVES = 60
# Nor this: errors.csv lists so many rows.
LISTED_ERRORS = 1_000
