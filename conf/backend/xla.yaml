defaults:
  - cpu
  - _self_

adapter: orchestrator_backends.xla:XlaAdapter
requires: [torch, torch_xla]
install: Install the `xla` extra, or set backend.python to an interpreter that has it.
env:
  PJRT_DEVICE: ${oc.env:PJRT_DEVICE,CPU}
