module: orchestrator_backends.kernels.transpose
baseline: eager
tolerance: {rtol: 0, atol: 0}
variants:
  eager: {fn: eager}
  triton:
    fn: orchestrator_backends.kernels.transpose_triton:launch
    supports: orchestrator_backends.kernels.transpose_triton:supports
    backends: [cuda, cuda_aot]
  nki:
    fn: orchestrator_backends.kernels.transpose_nki:launch
    supports: orchestrator_backends.kernels.nki_tiling:transpose_supports
    backends: [neuron]
shapes:
  default:
    - {rows: 1024, cols: [512, 2048], dtype: float32}
  full: [default, decode, prefill]
  # Activations of Llama 3 8B: tokens by hidden size, and by MLP size
  decode:
    - {rows: [32, 128], cols: 4096, dtype: bfloat16}
  prefill:
    - {rows: [2048, 8192], cols: [4096, 14336], dtype: bfloat16}
