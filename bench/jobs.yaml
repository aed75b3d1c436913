# Whole jobs with default settings: on the GPU, on one core and on several.
#
#     gpupkt bench --matrix bench/jobs.yaml --routes PREFIXES
format: 1
name: whole jobs
repeats: 3
matrix:
  - name: one capture
    backend: capture
    device: [cuda, cpu, auto]
    workload: [route, flows, search]
    payload: imix
    receive_cores: [1, 16]
  - name: one capture, with each packet searched alone
    backend: capture
    device: cuda
    workload: match
    payload: imix
    receive_cores: 16
  - name: one capture on more and more cores
    backend: capture
    device: cpu
    workload: [route, search]
    payload: imix
    receive_cores: [2, 8]
  - name: one capture of short packets
    backend: capture
    device: [cuda, cpu, auto]
    workload: route
    receive_cores: [1, 16]
  - name: a preloaded capture
    backend: preloaded
    device: [cuda, cpu, auto]
    workload: route
    receive_cores: [1, 4]
  - name: payloads in mbufs, which are written back
    send_cores: 0
    device: [cuda, cpu, auto]
    workload: [xor, checksums, hash]
    payload: 1514
  - name: ESP
    backend: [preloaded, dpdk_pcap]
    device: [cuda, cpu, auto]
    workload: esp
    payload: 1414
  - name: behind a driver
    backend: dpdk_pcap
    device: [cuda, cpu, auto]
    workload: route
    receive_cores: [1, 8]
  - name: the driver alone
    backend: dpdk_pcap
    receive_cores: [1, 8]
  - name: light load
    device: [cuda, cpu, auto]
    workload: route
    pps: 10000
