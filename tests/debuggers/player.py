#!/usr/bin/env python3
"""Plays the transcript that TRANSCRIPT names, with this rank's number for its `{}`. See README.md."""

import os
import re
import sys

FRAME = 'frame={level="0",func="main",file="app.c",fullname="/src/app.c",line="1"}'
STARTED = (
    '=thread-group-started,id="i1",pid="4194303"\n0^running\n'
    f'*stopped,reason="breakpoint-hit",bkptno="1",{FRAME},thread-id="1"\n'
)
# What a transcript may have in place of a console command. The first that is left is played.
STANDS_FOR = {
    "continue": ["-exec-run", "-exec-continue"],
    "next": ["-exec-next"],
    "break axpy_mpi.cu:8": ["-break-insert -f axpy_mpi.cu:8"],
}
UNCHANGING = ("-stack-list-frames", "-cuda-focus-query", "info cuda contexts", "-thread-info")


def plain(command):
    command = re.sub(r"^(-stack-list-frames) .*", r"\1", command)
    return re.sub(r'^-interpreter-exec console "(.*)"$', r"\1", command)


with open(os.environ["TRANSCRIPT"].format(os.environ.get("PMI_RANK"))) as transcript:
    parts = re.split(r"(?m)^> \d*(.*)\n", transcript.read())
blocks = [(plain(command), text) for command, text in zip(parts[1::2], parts[2::2], strict=True)]
is_on_gpu = False


def answer(command):
    global is_on_gpu
    if command == "start":
        return STARTED
    if command.startswith("python"):
        return '0^error,msg="Python scripting is not supported in this copy of GDB."\n'
    if command == "-stack-list-frames" and not is_on_gpu:
        return f"0^done,stack=[{FRAME}]\n"
    # A transcript has this question only before the focus moves.
    if command.startswith("-cuda-focus-query") and not any(name.startswith("cuda ") for name, _ in blocks):
        return "0^done\n"
    for block in blocks:
        if block[0] in [command, *STANDS_FOR.get(command, [])] and (is_on_gpu or command in STANDS_FOR):
            if not command.startswith(UNCHANGING):
                blocks.remove(block)
            is_on_gpu |= command == "continue"
            return re.sub(r"(?m)^=thread-group-started.*\n", "", block[1])
    return "0^done\n"


for line in sys.stdin:
    token, command = re.match(r"(\d+)(.*)", line).groups()
    print(re.sub(r"(?m)^\d*\^", f"{token}^", answer(plain(command))), end="", flush=True)
