"""A folder that stands in for a node's /proc, /sys and kernel log."""

import uuid


class Machine:
    def __init__(self, root):
        self.root = root
        self.log = root / "kern.log"
        self.write("kern.log", "")
        self.write("proc/stat", "cpu  100 0 100 800 0 0 0 0 0 0\ncpu0 100 0 100 800 0 0 0 0 0 0\nintr 5\n")
        self.memory(available_kb=8_000_000)
        self.reboot()

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    def memory(self, available_kb):
        self.write("proc/meminfo", f"MemTotal: 16000000 kB\nMemFree: 1 kB\nMemAvailable: {available_kb} kB\n")

    def link(self, name, state, *, flags="0x1003", carriers=1, errors=0, physical=True):
        files = {"operstate": state, "flags": flags, "carrier_up_count": carriers, "statistics/rx_errors": errors}
        for file, value in (files | ({"device/vendor": "0x15b3"} if physical else {})).items():
            self.write(f"sys/class/net/{name}/{file}", f"{value}\n")

    def reboot(self):
        self.write("proc/sys/kernel/random/boot_id", f"{uuid.uuid4()}\n")

    def print(self, *lines):
        with self.log.open("a") as log:
            log.writelines(f"{line}\n" for line in lines)
