adapter: orchestrator_backends.xla:XlaAdapter
python: null # the driver's own
requires: [torch, torch_xla]
install: Install the `xla` extra, or set backend.python to an interpreter that has it.
threads: 1
env:
  PJRT_DEVICE: ${oc.env:PJRT_DEVICE,CPU}
  # As in cpu.yaml
  MALLOC_MMAP_MAX_: "0"
  MALLOC_TRIM_THRESHOLD_: "68719476736"
