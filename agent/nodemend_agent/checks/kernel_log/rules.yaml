# What kernel lines mean. Severity is not here but in the policy. The first rule that matches wins.
#
# pattern       Matched at the start of the message, so that a process name or a quotation cannot set it off.
#               <name> stands for the fragment of that name. The groups `code`, `device`, `pid`,
#               `process` and `instance` go into the finding. A `|` has to be inside a group.
# kind          Left out for lines that mean nothing by themselves.
# name, after   A rule with `after` matches only within a few lines of the rule with that name, and inherits its groups.
# forget        With `name`: the rule closes that window instead of opening it.
# state         The newest line replaces the finding, whatever its symptom, and it does not expire.
# early         Matches only in a boot's first 30 s or, in a log without uptimes, before the kernel starts init.

fragments:
  pci: '[0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2}(?:\.[0-7])?'
  # Errors on floppies, CD drives and loop devices are routine in virtual machines.
  disk: '(?P<device>(?!(?:fd|sr|loop)\d)[\w!-]{1,40})'
  xid: 'NVRM: Xid \((?:PCI:)?(?P<device><pci>)(?: GPU-I:(?P<instance>\d{1,4}))?[^)]*\): '
  blamed: ', ?(?:pid=(?P<pid>\d{1,9}), (?:name=(?P<process>.{0,100}?), )?)?'
  sxid: '(?:nvidia-nvswitch\d*: )?SXid \((?:PCI:)?(?P<device><pci>)\): (?P<code>\d{1,6}), '
  firmware: '(?:\{\d+\})?\[Hardware Error\]: +'
  bank: '(?:mce: )?\[Hardware Error\]: CPU \d+: Machine Check(?: Exception| Event)?: +[0-9a-f]+ Bank \d+: '
  amd: '\[Hardware Error\]: CPU:\d+ \([0-9a-f:]+\) MC\d+_STATUS\[[^\]]*\]: 0x'
  aer: '\S+ (?P<device><pci>): (?:AER: )? *PCIe Bus Error: severity='
  mlx: 'mlx5_core (?P<device><pci>)(?: \S+)?: (?:\w+:\d+: ?\(pid \d+\): )?'
  block: '(?:(?:end_request|blk_update_request|print_req_error|blk_print_req_error): )?(?:I/O|critical (?:medium|target|nexus|space allocation)|recoverable transport|timeout|protection|device offline) error, dev <disk>, sector'
  xfs: 'XFS \(<disk>\): '

rules:
  # These messages start with the name of a process, which any user can set to look like the start of a fault.
  - {pattern: '.{0,15}(?:\[\d+\]:? | \(\d+\):? | invoked oom-killer|: page allocation |: vmalloc)'}

  - {pattern: 'Linux version \d', name: boot}
  - {pattern: '(?:Freeing unused kernel|Run \S+ as init process)', name: boot, forget: true}

  # GPUs. A process name is at most 15 characters, too short to imitate the longer phrases below.
  - pattern: '<xid>(?P<code>154)<blamed>.*GPU recovery action changed from .* to 0x0\b'
    kind: xid
    symptom: recovered
    state: true
  - pattern: '<xid>(?P<code>154)<blamed>.*GPU recovery action changed from .* to 0x[1-4]\b'
    kind: xid
    symptom: recovery-needed
    state: true
  - {pattern: '<xid>(?P<code>154)<blamed>', kind: xid, symptom: other}
  - pattern: '<xid>(?P<code>14[4-9]|150)<blamed>.*\bNon-?fatal +XC ?\d+ +i\d+ +Link'
    kind: xid
    symptom: nonfatal
  # Link-down sub-codes 38 and 40, in bits 25 to 20 of the first word, say Fatal and are to be ignored.
  - pattern: '<xid>(?P<code>149)<blamed>.*\bNETIR_LINK_(?:EVT|DOWN) +Fatal .*\(0x[0-9a-f][26ae][68][0-9a-f]{5} '
    kind: xid
    symptom: harmless
  - {pattern: '<xid>(?P<code>14[4-9]|150)<blamed>.*\bFatal\b', kind: xid, symptom: fatal}
  - {pattern: '<xid>(?P<code>\d{1,4})\b(?:<blamed>)?', kind: xid}
  - {pattern: 'NVRM: GPU (?:at )?(?:PCI:)?(?P<device><pci>):? (?:GPU )?has fallen off the bus', kind: gpu-off-bus}
  # This one is a single record in /dev/kmsg, and three lines in dmesg and syslog.
  - {pattern: 'NVRM: The NVIDIA GPU (?P<device><pci>) .*fallen off the bus', kind: gpu-off-bus}
  - {pattern: 'NVRM: The NVIDIA GPU (?P<device><pci>)', name: gpu-probe}
  - {pattern: 'NVRM: fallen off the bus', after: gpu-probe, kind: gpu-off-bus}
  - {pattern: 'NVRM: GPU (?P<device><pci>): RmInitAdapter failed', kind: gpu-init}

  # NVSwitches. Detail lines repeat the code of an error that is already counted.
  - {pattern: '<sxid>(?:Severity \d|Data \{)'}
  - {pattern: '<sxid>Fatal,', kind: sxid, symptom: fatal}
  - {pattern: '<sxid>Non-fatal,', kind: sxid, symptom: nonfatal}
  - {pattern: '<sxid>', kind: sxid}

  # Disks. "operation not supported" is left out: it is a discard that the device does not offer.
  # A refused discard or zeroing, and a command that was only slow, are not failed reads or writes.
  - {pattern: '<block> \d+ op 0x[0-9a-f]+:\((?:DISCARD|WRITE_ZEROES|WRITE_SAME)', kind: disk-io, symptom: discard}
  - {pattern: 'nvme (?P<device>nvme\d+): I/O .*QID \d+ timeout, (?:completion polled|aborting)', kind: disk-io, symptom: slow}
  - {pattern: '<block>', kind: disk-io}
  - {pattern: 'Buffer I/O error on dev(?:ice)? <disk>, logical block', kind: disk-io}
  - pattern: 'nvme (?P<device>nvme\d+): (?:I/O .*QID \d+ timeout|controller is down|Device not ready; aborting|Removing after probe failure|Disabling device after reset failure)'
    kind: disk-io
  - {pattern: '(?P<device>nvme\d+(?:c\d+)?n\d+): .* @ LBA \d+, \d+ blocks, (?:I/O Error|Unrecovered Read Error|Write Fault)', kind: disk-io}
  - {pattern: 'block <disk>: no available path - failing I/O', kind: disk-io}
  - {pattern: 'sd (?P<device>\d+:\d+:\d+:\d+): (?:\[\w+\] )?rejecting I/O to offline device', kind: disk-io}
  - {pattern: 'md/raid\d*:md\w+: Disk failure on <disk>, disabling', kind: disk-io, symptom: left-array}

  # File systems. XFS does not remount: it shuts down.
  - {pattern: 'EXT[234]-fs \(<disk>\): (?:error: )?[Rr]emounting filesystem read-only', kind: fs-readonly, symptom: remounted}
  - {pattern: 'BTRFS(?: \w+)? \(device <disk>[^)]*\): forced readonly', kind: fs-readonly, symptom: remounted}
  - {pattern: '<xfs>(?:.*Shutting down filesystem|Filesystem has been shut down)', kind: fs-error, symptom: shutdown}
  - {pattern: '<xfs>(?:metadata I/O error|log I/O error|(?:Metadata c|C)orruption|Metadata CRC error)', kind: fs-error}
  - {pattern: 'EXT[234]-fs error \(device <disk>\)', kind: fs-error}
  - {pattern: 'EXT4-fs warning \(device <disk>\): \w+:\d+: I/O error', kind: fs-error}
  - {pattern: 'EXT4-fs \(<disk>\): (?:previous )?I/O error', kind: fs-error}
  - {pattern: 'Aborting journal on device <disk>-\d+\.', kind: fs-error}
  - {pattern: 'BTRFS:? (?:error|critical) \(device <disk>[^)]*\)', kind: fs-error}

  # Processors and memory.
  - {pattern: 'EDAC (?:\w+ )?(?P<device>MC\d+): (?:[1-9]\d* )?UE .*(?:error|page|grain|row|DIMM|on )', kind: edac, symptom: uncorrected}
  - {pattern: 'EDAC (?:\w+ )?(?P<device>MC\d+): (?:[1-9]\d* )?CE .', kind: edac, symptom: corrected}
  - {pattern: '(?:mce: )?\[Hardware Error\]: Machine check events logged', kind: mce, symptom: logged}
  - {pattern: '(?:mce: )?Uncorrected hardware memory error in user-access', kind: mce, symptom: uncorrected}
  - {pattern: 'Memory failure: 0x[0-9a-f]+: ', kind: mce, symptom: uncorrected}
  # The kernel prints what the banks hold when it starts. That dates from before the boot, and some firmware leaves
  # the same entry at every one, which no restart would cure.
  - {pattern: '<bank>', early: true, kind: mce, symptom: before-boot}
  # Bit 61 of the status means uncorrected.
  - {pattern: '<bank>[2367abef][0-9a-f]{15}\b', kind: mce, symptom: uncorrected}
  - {pattern: '<bank>', kind: mce, symptom: corrected}
  # AMD's decoder prints the bank in its own way.
  - {pattern: '<amd>', early: true, kind: mce, symptom: before-boot}
  - {pattern: '<amd>[2367abef][0-9a-f]{15}\b', kind: mce, symptom: uncorrected}
  - {pattern: '<amd>', kind: mce, symptom: corrected}
  - {pattern: 'MCE: Killing .* due to hardware memory corruption', kind: mce, symptom: uncorrected}
  - {pattern: 'Kernel panic - not syncing: (?:Fatal (?:local )?[Mm]achine check|Machine check)', kind: mce, symptom: fatal}
  # The firmware's boot error table is about the previous boot too.
  - {pattern: 'BERT: Error records from previous boot', name: previous-boot}
  - {pattern: '\[Hardware Error\]: +event severity: ', after: previous-boot, name: previous-boot, kind: mce, symptom: before-boot}
  - {pattern: '\[Hardware Error\]: ', after: previous-boot, name: previous-boot}
  - {pattern: '<firmware>event severity: fatal', kind: mce, symptom: fatal}
  - {pattern: '<firmware>event severity: recoverable', name: recoverable, kind: mce, symptom: recoverable}
  - {pattern: '<firmware>event severity: corrected', name: recoverable, forget: true, kind: mce, symptom: corrected}
  - {pattern: '<firmware>Error \d+, type: recoverable', name: recoverable}
  - {pattern: '<firmware>Error \d+, type: ', name: recoverable, forget: true}
  - {pattern: '<firmware>section_type: memory error', after: recoverable, kind: mce, symptom: uncorrected}

  # PCIe. The root port's "error received" line before these is the same error.
  - {pattern: '<aer>Uncorrect\w+ \(Fatal\)', kind: pcie-aer, symptom: fatal}
  - {pattern: '<aer>Uncorrect', kind: pcie-aer, symptom: nonfatal}
  - {pattern: '<aer>Correct', kind: pcie-aer, symptom: corrected}
  - {pattern: '\S+ (?P<device><pci>): DPC: containment event', kind: pcie-aer, symptom: contained}

  # Network cards.
  - {pattern: '<mlx>device''s health compromised', kind: nic, symptom: unhealthy}
  - {pattern: '<mlx>.*\(0x[0-9a-f]+\) timeout\. Will cause a leak', kind: nic, symptom: command-timeout}
  - {pattern: '<mlx>synd 0x[0-9a-f]+: unrecoverable hardware error', kind: nic, symptom: unrecoverable}
  - {pattern: '<mlx>(?:\w+: )?health recovery (?:flow aborted|failed)', kind: nic, symptom: unrecoverable}
  - {pattern: '<mlx>(?:Fatal error \d+ detected|synd 0x[0-9a-f]+: )', kind: nic, symptom: firmware-error}
  - {pattern: '<mlx>Detected insufficient power on the PCIe slot', kind: nic, symptom: low-power}
  - {pattern: '<mlx>Port module event\[error\]', kind: nic, symptom: module-error}
  - {pattern: 'NETDEV WATCHDOG: (?P<device>\S{1,15}) \(\w+\): transmit queue \d+ timed out', kind: nic, symptom: transmit-timeout}
  - {pattern: '\w+ <pci> (?P<device>\S{1,15}): NETDEV WATCHDOG: .*timed out', kind: nic, symptom: transmit-timeout}

  # Stalls and kills. Old kernels announce a kill with "Kill process" first; only the deed is counted.
  - {pattern: 'INFO: task (?P<process>.{0,100}):(?P<pid>\d{1,9}) blocked (?:in I/O wait )?for more than \d+ seconds', kind: hung-task}
  - {pattern: '(?:NMI )?(?:watchdog: )?BUG: soft lockup - CPU#\d+ stuck', kind: hung-task, symptom: soft-lockup}
  - pattern: '(?:(?:Memory cgroup o|O)ut of memory(?: \(\w+\))?: )?Killed process (?P<pid>\d{1,9}),? (?:UID \d+, )?\((?P<process>.{0,100})\),? total-vm'
    kind: oom
