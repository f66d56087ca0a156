# @package _global_
# The thresholds that the router can serve.
thresholds: [0.6, 0.8, 0.9, 0.95, 0.99]
