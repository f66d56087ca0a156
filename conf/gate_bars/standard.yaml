# @package _global_
bars:
  ece: 0.15
  auroc: 0.55
  min_rows: 30
  min_rows_auroc: 100
  min_bins: 3
gate:
  ece_worse: 0.01
  auroc_worse: 0.05
  coverage_worse: 0.05
  noise_guard: true
