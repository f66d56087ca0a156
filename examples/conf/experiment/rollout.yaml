# @package _global_
# Both models on our grid, as one sweep.
defaults:
  - override /grid: ours
hydra:
  sweeper:
    params:
      model: prod,canary
  sweep:
    subdir: ${hydra.runtime.choices.model}
