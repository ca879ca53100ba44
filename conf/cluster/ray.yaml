# An existing cluster. docs/fleet.md describes each key.
kind: ray
address: null # HOST:PORT of its head, or auto; by default $RAY_ADDRESS
labels: {} # use only the nodes that have these
target_label: target # the label that tells chips apart
wait: null # such as 15m: how long a case waits for the autoscaler to bring a node
queue_limit: 1h # how long a case waits for a device that another job holds
retries: 2 # of a case that the infrastructure lost
workers: null # CPU cases at once on a node; by default one for each timing core, at most 8
compile_cpus: null # cores that each accelerator case has to itself
every_node: false # run each case on every node, and name a node that is slower
ship:
  limit_mb: 200
  include: [] # patterns of files to send although they would be left out
  exclude: []
