title: null
notes: null
mode: evaluate
run: null
budget: null
model_revision: r2
served_model_id: ''
data:
  paths:
  - ../answers.csv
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
group_by: null
groups: null
method: staircase
thresholds:
- 0.0
- 0.3
- 0.5
- 0.6
- 0.7
- 0.8
- 0.85
- 0.9
- 0.95
- 0.98
- 0.99
- 0.995
- 0.999
- 0.9999
- 0.99999
- 1.0
target_error: 0.05
target_miss: null
budgets: null
delta: 0.05
credit_range:
- 0.0
- 1.0
level_order: null
clusters:
  count: null
  max_rows: null
bars:
  ece: 0.15
  auroc: 0.55
  min_rows: 30
  min_rows_auroc: 100
  min_bins: 3
coverage_levels:
- 0.1
- 0.25
- 0.5
- 0.75
- 0.9
- 1.0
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
  baseline: ../baseline
  groups: all
  error_worse: 0.01
  ece_worse: 0.01
  auroc_worse: 0.05
  coverage_worse: 0.05
  noise_guard: true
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
figures: false
template: null
output: null
