# The matrix of `gpupkt bench --quick`. It has three pipelines to compile, and the time limit bounds even that.
format: 1
name: gpupkt bench --quick
time_limit: 51
patience: 3
warm_up: 0.05
seconds: 0.08
repeats: 3

matrix:
  - name: backends
    backend: [dpdk, ibverbs, roce, udp, tcp]
    payload: [64, 1 KB, 8 KB]

  - name: packet workloads
    send_cores: 0
    workload: [route, acl]
    receive_cores: [1, 2]

  - name: stream workloads
    backend: [dpdk, dpdk_split]
    send_cores: 0
    workload: [fft, gemm]
    payload: 8 KB
