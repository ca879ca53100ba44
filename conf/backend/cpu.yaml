adapter: orchestrator_backends.cpu:CpuAdapter
python: null # the driver's own
requires: [torch]
threads: 1
env:
  CUDA_VISIBLE_DEVICES: ""
  # Keep freed memory, as an accelerator's allocator does. Otherwise glibc decides from the
  # process's past whether each call pays page faults for its output.
  MALLOC_MMAP_MAX_: "0"
  MALLOC_TRIM_THRESHOLD_: "68719476736"
