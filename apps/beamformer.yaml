# Beams from four antennas, as `gpupkt beamformer` makes. It writes beams.npy beside this file.
format: 1

inputs:
  - port: "gen:"  # or udp://0.0.0.0:5000, or a capture
    dtype: ci16_le
    senders: 4
    phase: 0.5
    count: 4096

stages:
  - Reorder:
      sequence: {offset: 0, bits: 32}
      axes:
        - {offset: 32, bits: 16, count: 4}
      payload_offset: 8
      payload_size: 1024
      packets: 1024
      dtype: ci16_le
      convert: complex64
  - GEMM:
      weights:  # beams by antennas; or the name of a .npy file, which may be complex
        - [0.25, 0.25, 0.25, 0.25]
        - [0.25, -0.25, 0.25, -0.25]
  - gpupkt.apps.beamformer:TimeFirst
  - SaveNpy: beams.npy
