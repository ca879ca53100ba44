kernel: "*"
gate: true
measure: {trials: 10, cold_compiles: 3}
