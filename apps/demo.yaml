# What `gpupkt demo` runs: a router with two stages of its own. It touches no network.
format: 1
count: 1e6

inputs:
  - port: "gen:"
    name: traffic
    flows: 4096
    src: 192.0.2.0/24
    dst: 198.18.0.0/15
    dport: 1-100

stages:
  - gpupkt.apps.demo:spoil_some  # a stage in a file beside this one would be stages.py:spoil_some
  - CheckIP
  - gpupkt.apps.demo:no_tftp
  - Route:
      - 198.18.0.0/16 dev west lladdr 02:00:00:00:00:0a
      - blackhole 198.18.240.0/20
      - 198.19.0.0/17 dev east lladdr 02:00:00:00:00:0b
      - 198.19.128.0/18 dev east lladdr 02:00:00:00:00:0c
      - 198.19.192.0/19 dev west
  - DecrementTTL

outputs:
  - {port: "null:", name: west}
  - {port: "null:", name: east}
