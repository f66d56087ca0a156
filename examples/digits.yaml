# The bundled example: the same answers of one digit classifier, under two confidence scores.
title: Handwritten digits, scored in two ways
model: example
grid: standard
data:
  paths: [digits.csv]
group_by: [scorer]
groups: [own probability, ink grader]
target_error: 0.05
