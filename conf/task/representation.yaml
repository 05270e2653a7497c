# @package _global_
# Features, learnt without labels and judged by k-NN. The recipes byol and mocosfl set it.
task: representation
