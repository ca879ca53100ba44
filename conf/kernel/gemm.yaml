module: orchestrator_backends.kernels.gemm
baseline: matmul
variants:
  matmul: {fn: matmul, prepare: with_unit_scale, supports: matmul_supports}
  grouped: {fn: grouped, supports: grouped_supports}
  triton:
    fn: orchestrator_backends.kernels.gemm_triton:launch
    supports: orchestrator_backends.kernels.gemm_triton:supports
    backends: [cuda, cuda_aot]
  nki:
    fn: orchestrator_backends.kernels.gemm_nki:launch
    supports: orchestrator_backends.kernels.nki_tiling:gemm_supports
    prepare: orchestrator_backends.kernels.gemm_nki:prepare
    backends: [neuron]
shapes:
  default:
    - {m: 512, n: 512, k: 512, dtype: float32}
    - {groups: 4, m: 128, n: 512, k: 256, dtype: float32}
  full:
    - default
    - {m: 4096, n: 4096, k: 4096, dtype: [bfloat16, float16, float8_e4m3fn]}
    - decode
    - prefill
  # DeepSeek-V3: a dense projection, then its experts
  decode:
    - {m: [1, 128], n: 2112, k: 7168, dtype: [bfloat16, float16, float8_e4m3fn]}
    - {groups: 8, m: 32, n: 4096, k: 7168, dtype: [bfloat16, float8_e4m3fn]}
  prefill:
    - {m: 4096, n: 2112, k: 7168, dtype: [bfloat16, float16, float8_e4m3fn]}
    - {groups: 4, m: 1024, n: 7168, k: 2048, dtype: [bfloat16, float8_e4m3fn]}
