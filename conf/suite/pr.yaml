kernel: "*"
shapes: default
gate: true
experiment: true
