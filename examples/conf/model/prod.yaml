# @package _global_
# The classifier, scored by its own probability.
defaults: [example]
data:
  where: {scorer: own probability}
groups: [own probability]
