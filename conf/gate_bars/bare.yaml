# @package _global_
# The margins alone, with no test for noise. On small samples it often fails an unchanged model.
gate:
  noise_guard: false
  coverage_worse: 1
