kernel: "*"
shapes: default
gate: true
