adapter: orchestrator_backends.nvidia.cuda:CudaAdapter
python: null # the driver's own
requires: [torch]
install: Install a CUDA build of torch, or set backend.python to an interpreter that has one.
resource: GPU
threads: 1
env:
  # Detaching CUPTI after a capture races with the next one, and can crash CUDA graphs.
  TEARDOWN_CUPTI: "0"
  # Inductor's worker processes would hide Triton's stages, and compete with the timed calls.
  TORCHINDUCTOR_COMPILE_THREADS: "1"
  # The interpreter runs kernels on the host: only its copies would be timed.
  TRITON_INTERPRET: "0"
# Each combination is a series of its own.
options:
  cache: cold # flush L2 before every call
  graphs: false # replay the call as a CUDA graph
choices:
  cache: [cold, warm]
  graphs: [false, true]
measure:
  min_warmup_s: 0.2
  max_warmup_s: 2
  min_samples: 30
  max_sampling_s: 10
  precision: 0.005
