adapter: orchestrator_backends.nvidia.aot:CudaAotAdapter
python: null # the driver's own
requires: [torch, triton, numpy]
install: Install the `triton` extra, or set backend.python to an interpreter that has it.
threads: 1
opt_in: true
targets: [sm_80, sm_90, sm_100]
choices:
  targets: [sm_80, sm_86, sm_89, sm_90, sm_100, sm_120]
env:
  CUDA_VISIBLE_DEVICES: ""
  TRITON_INTERPRET: "0"
  # A launcher's own torch.compile would generate code for the CPU.
  TORCH_COMPILE_DISABLE: "1"
options:
  max_autotune_configs: 8 # compiled for each launch of an autotuned kernel
  # The output is checked in Triton's interpreter within all three limits.
  check_max_elements: 4200000 # of all inputs together
  check_max_flops: 2200000000
  check_timeout_s: 60 # of CPU time
positive: [max_autotune_configs, check_max_elements, check_max_flops, check_timeout_s]
