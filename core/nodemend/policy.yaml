# The built-in policy. It follows the operator's rules, and a finding that nothing matches is a notice.
# GPU faults are degraded, not critical, so that jobs on the node's other GPUs can finish.

# Xids for which NVIDIA's catalogue says to reset the GPU or reboot. 48 and 74 have workflows of their own that
# start with a reset; 171 and 172 say where a 48 happened.
- kind: xid
  codes: [46, 48, 62, 64, 74, 79, 95, 109, 110, 119, 120, 136, 140, 143, 151, 155, 156, 158, 171, 172]
  level: degraded
  remedy: restart
# NVLink 5: the text decides.
- {kind: xid, codes: [144, 145, 146, 147, 148, 149, 150], symptoms: [fatal], level: degraded, remedy: restart}
# The driver's own verdict, which also covers codes newer than this list.
- {kind: xid, codes: [154], symptoms: [recovery-needed], level: degraded, remedy: restart}
- {kind: gpu-off-bus, level: degraded, remedy: restart}

- {kind: sxid, symptoms: [fatal], level: degraded, remedy: restart}
# Thermal shutdown of an NVSwitch.
- {kind: sxid, codes: [10006], level: degraded, remedy: restart}

- {kind: mce, symptoms: [uncorrected, fatal], level: degraded, remedy: restart}
- {kind: edac, symptoms: [uncorrected], level: degraded, remedy: restart}
- {kind: pcie-aer, symptoms: [fatal], level: degraded, remedy: restart}
- {kind: nic, symptoms: [unhealthy, command-timeout, unrecoverable], level: degraded, remedy: restart}

# A log line does not say whether the node needs that file system, so a person decides.
- {kind: fs-readonly, symptoms: [remounted], level: degraded, remedy: hold}
- {kind: fs-error, symptoms: [shutdown], level: degraded, remedy: hold}

# With no room at all on the root file system, no job can start.
- {kind: disk-space, symptoms: [full], devices: [/], level: degraded, remedy: none}
- {kind: inodes, symptoms: [full], devices: [/], level: degraded, remedy: none}
