"""Real child processes that print what a GPU's tools would."""

import os
import shlex
from pathlib import Path

GPU_TOOLS = ("nvidia-smi", "dcgmi")


class Tools:
    def __init__(self, folder, monkeypatch):
        self.folder = folder
        self._answers = {}
        # A shell's own programs stay within reach, through links to everything else on the way.
        path = [folder]
        for number, entry in enumerate(map(Path, os.environ["PATH"].split(os.pathsep))):
            if any((entry / tool).exists() for tool in GPU_TOOLS):
                copy = folder.with_name(f"path{number}")
                copy.mkdir()
                for program in entry.iterdir():
                    if program.name not in GPU_TOOLS:
                        (copy / program.name).symlink_to(program)
                entry = copy
            path.append(entry)
        monkeypatch.setenv("PATH", os.pathsep.join(map(str, path)))

    def script(self, name, body):
        self.folder.mkdir(exist_ok=True)
        draft = self.folder / f"{name}.new"
        draft.write_text(f"#!/bin/sh\n{body}\n")
        draft.chmod(0o755)
        return str(draft.replace(self.folder / name))

    def answer(self, name, arguments, text, status=0):
        """For arguments that match this shell pattern. The newest answer wins, and with none the option is unknown."""
        answers = self._answers.setdefault(name, [])
        answers.insert(0, f"{arguments}) printf %s {shlex.quote(text)}; exit {status};;")
        log = shlex.quote(str(self.folder / f"{name}.calls"))
        self.script(name, f'echo "$*" >> {log}\ncase "$*" in\n' + "\n".join(answers) + "\n*) exit 2;;\nesac")

    def calls(self, name):
        return (self.folder / f"{name}.calls").read_text().splitlines()
