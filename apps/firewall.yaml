# A stateless firewall, as `gpupkt filter` is. For traffic and rules of your own:
#   gpupkt run firewall.yaml --set inputs=in.pcap --set stages.ACL.rules=office.rules --set outputs=out.pcap
format: 1

inputs:
  - port: "gen:"
    count: 1e6
    dport: 1-100

stages:
  - ACL:
      rules:  # or the name of a rule file
        - deny udp port 69
        - deny from 198.18.0.0/20
        - allow udp to 198.19.0.0/16
        - default deny

outputs: "null:"
