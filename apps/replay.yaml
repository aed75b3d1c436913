# Paced sending, as `gpupkt replay` does. To play a capture three times, with its own timing:
#   gpupkt run replay.yaml --set 'inputs=in.pcap?loop=3' --set 'outputs=iface:veth0?multiplier=1'
format: 1

inputs:
  - port: "gen:"
    count: 1e5
    size: imix

stages:
  - RewriteAddresses:
      dst: {198.19.0.0/16: 10.1.0.0/16}
      eth_dst: 02:00:00:00:00:07

outputs:
  - port: "null:"
    pps: 1e5  # or mbps, or multiplier
