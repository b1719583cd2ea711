#!/usr/bin/env python3
"""Writes compile_commands.json for clangd and other editors' tools. Arguments such as --config=cuda go to Bazel."""

import json
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]


def bazel(*arguments: str) -> str:
    command = [str(CHECKOUT / "tools/bazel"), *arguments, *sys.argv[1:]]
    return subprocess.run(command, check=True, cwd=CHECKOUT, stdout=subprocess.PIPE, text=True).stdout


def main() -> None:
    # This makes the generated headers, and compiles nothing.
    bazel("build", "--output_groups=compilation_prerequisites_INTERNAL_", "//...")
    directory = bazel("info", "execution_root").strip()
    actions = json.loads(bazel("aquery", "--output=jsonproto", 'mnemonic("CppCompile", //...)'))["actions"]
    commands = {}
    for arguments in (action["arguments"] for action in actions):
        file = str(CHECKOUT / arguments[arguments.index("-c") + 1])
        commands[file] = {"directory": directory, "file": file, "arguments": arguments}
    (CHECKOUT / "compile_commands.json").write_text(json.dumps(list(commands.values()), indent=1))
    print(f"Wrote compile_commands.json, for {len(commands)} files.")


if __name__ == "__main__":
    try:
        main()
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)
