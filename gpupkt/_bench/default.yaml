# The matrix that `gpupkt bench` runs. Each entry is every combination of its lists.
format: 1
name: gpupkt bench
device: auto
warm_up: 0.2  # seconds
seconds: 0.4  # of each repeat
repeats: 5

# routes: routes.txt  # a table in place of the made-up one
# rules: rules.txt

# Without ports, each backend runs over software loopback. `gpupkt bench --cabling` says how to set these up.
# ports:
#   dpdk: {send: "dpdk:0000:3b:00.0", receive: "dpdk:0000:3b:00.1"}
#   ibverbs: {send: "ibv:mlx5_0", receive: "ibv:mlx5_1"}
#   roce: {send: "roce://192.0.2.2:7000", receive: "roce://192.0.2.2:7000", send_namespace: sender}
#   udp: {send: "udp://192.0.2.2:5000", receive: "udp://192.0.2.2:5000", send_namespace: sender}
#   tcp: {send: "tcp://192.0.2.2:6000", receive: "tcp://192.0.2.2:6000", send_namespace: sender}

matrix:
  - name: backends
    backend: [dpdk, dpdk_split, ibverbs, roce, udp, tcp]
    payload: [64, 256, 1 KB, 8 KB, imix]

  - name: packet workloads
    send_cores: [0, 1]  # with 0, mbufs circle a ring port
    workload: [route, acl]
    payload: [64, imix]

  - name: stream workloads
    send_cores: [0, 1]
    workload: [reorder, fft, gemm]
    payload: [64, 256, 1 KB, 8 KB]

  - name: memory
    backend: [dpdk, dpdk_split]
    send_cores: 0
    workload: fft
    memory: [host, huge, host_pinned, device]
    payload: [1 KB, 8 KB]

  - name: cores
    send_cores: [0, 1, 2]
    receive_cores: [1, 2, 4]
    workload: route

  - name: batches
    send_cores: 0
    workload: route
    batch_size: [64, 256, 1024, 4096]

  - name: latency at light load
    backend: [dpdk, udp, tcp]
    workload: route
    pps: 100000
