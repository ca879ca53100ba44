# A Ray of its own on this machine, on loopback only.
kind: local
workers: null # CPU cases at once; by default one for each timing core, at most 8
