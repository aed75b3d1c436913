# With results.json, which it made, this must open in every release.
format: 1
device: cpu
warm_up: 0.05
seconds: 0.05
repeats: 3
matrix:
  - name: circle
    send_cores: 0
    workload: route
    payload: [64, 1 KB]
    receive_cores: [1, 2]
  - backend: udp
    lossless: true
    pps: 1000
  - backend: tcp
    memory: device
