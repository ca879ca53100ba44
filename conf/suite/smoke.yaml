# Does every kernel still run, and give the right answer?
kernel: "*"
shapes: default
measure: {trials: 1, samples: 5}
