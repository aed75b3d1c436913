# The matrix of docs/performance.md, for one GPU and 16 cores. It needs DPDK, but no huge pages, NIC or root.
#
#     gpupkt bench --matrix bench/h100.yaml --routes PREFIXES --rules acl1_1k --out h100
#
# Cells that the time limit cuts off are the last, so the most wanted come first.
format: 1
name: gpupkt on one GPU
device: cuda
time_limit: 138
patience: 5
warm_up: 0.08
seconds: 0.12
repeats: 3

matrix:
  - name: routing and filtering
    send_cores: 0
    workload: [route, acl]
    receive_cores: [1, 2, 4]

  - name: streams
    send_cores: 0
    workload: [reorder, fft, gemm]
    memory: host_pinned
    payload: [64, 256, 1 KB, 8 KB]

  - name: packed samples
    send_cores: 0
    workload: [reorder, unpack10, unpack2, pfb10, pfb2]
    memory: host_pinned
    payload: 8 KB

  - name: the same kernels alone
    send_cores: 0
    workload: [unpack2, pfb2]
    memory: device
    payload: 8 KB

  - name: streams of small packets
    send_cores: 0
    workload: reorder
    memory: host_pinned
    payload: [64, 256]
    receive_cores: [1, 2, 4]

  - name: latency at light load
    workload: route
    pps: [10000, 1000000]

  - name: memory kinds
    send_cores: 0
    workload: reorder
    memory: [host, device]
    payload: [1 KB, 8 KB]

  - name: memory kinds
    backend: dpdk_split
    send_cores: 0
    workload: reorder
    memory: device
    payload: [1 KB, 8 KB]

  - name: memory kinds
    send_cores: 0
    workload: route
    memory: [host_pinned, device]

  - name: headers of larger packets
    send_cores: 0
    workload: [route, acl]
    payload: [64, 256, 1 KB, 8 KB, imix]

  - name: with a sender
    workload: [none, route]
    send_cores: [1, 4]

  - name: sockets
    backend: [udp, tcp]
    workload: fft
    payload: 8 KB

  - name: receive and send only
    send_cores: 0
    receive_cores: [1, 2, 4]
