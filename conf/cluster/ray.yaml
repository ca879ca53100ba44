# An existing cluster. Sweeps cannot join one yet, and refuse it.
kind: ray
address: null
