# The same worker with no Ray.
kind: inline
workers: 1
