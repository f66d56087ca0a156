# @package _global_
# Fewer errors, with more confidence.
defaults:
  - override /assurance: strict
target_error: 0.03
