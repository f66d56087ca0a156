# @package _global_
# The same classifier, scored by a separate grader.
defaults: [example]
model_revision: digits-seed-0-graded
data:
  where: {scorer: ink grader}
groups: [ink grader]
