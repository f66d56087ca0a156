# Every default, written once. A study file holds only what differs; docs/reference/config.md describes each key.

# The presets in force unless a study or the command line names another. Each is a file in the folder of that name.
defaults:
  - _self_
  # The other presets of these two groups state only what differs from them.
  - grouping/standard
  - gate_bars/standard
  - model: unpinned # model_revision, served_model_id
  - grid: standard # thresholds
  - grouping: standard # group_by, groups
  - assurance: standard # delta
  - gate_bars: standard # bars, and the gate's margins

title: null
notes: null
mode: evaluate
run: null
budget: null

data:
  paths: []
  labels: []
  format: null
  missing: refuse
  scale: probability
  normalise: true
  where: null
  blank_values: null
  unlabelled: refuse
  max_weight: null
  cost_per: null
  label_batch: null
  label_case: refuse
  label_map: null
  date_order: null
  encoding: null
  separator: null
  sheet: null
  records: null
  metric: null
  answer_field: null
  answer_part: null
  confidence_field: null
  truth: null
  row_key: null
  row_tag: null

# null finds a role by its own name, or by a common one.
columns:
  expected: null
  predicted: null
  correct: null
  correct_values: null
  wrong_values: null
  confidence: null
  probabilities: null
  probability: null
  outcome: null
  event: null
  credit: null
  abstained: null
  question_id: null
  backend: null
  id: null
  cluster: null
  document: null
  run: null
  count: null
  weight: null
  cost: null
  latency_ms: null
  time: null
  acted: null
  scored_at: null
  resolved_at: null

# null is bonferroni for a study that gives a grid or has five or more targets, and otherwise staircase.
method: null
target_error: 0.05
target_miss: null
budgets: null
credit_range: [0, 1]
level_order: null

clusters:
  count: null
  max_rows: null

coverage_levels: [0.1, 0.25, 0.5, 0.75, 0.9, 1]
selectors: null
loss: zero_one
compare_by: null
composition_by: []
time_blocks: null
slices: null
show: []

review:
  target_accuracy: 0.99
  cost: null

gate:
  baseline: null
  groups: all
  error_worse: 0.01
  min_coverage: null
  forbid_flags: []

fit:
  signals: []
  share: 0.3
  paths: []

holdout:
  paths: []
  labels: []

audit:
  rows: 50

monitor:
  traffic: []

execution:
  scheduler: null

seed: 1
figures: true
template: null
output: null
