# An existing cluster. It can be planned for, but sweeps cannot join one yet.
kind: ray
address: null
