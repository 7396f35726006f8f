"""Prints the tables of attention on a GPU, each of which is a suite of `hipdnn bench`."""

import argparse

from hipdnn.cli import app

TABLES = {"forward": "attention", "backward": "attention-backward"}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options are bench's.")
    parser.add_argument("--tables", nargs="+", default=list(TABLES), help="or any suites")
    parser.add_argument("--peers", nargs="+", default=[])
    arguments, options = parser.parse_known_args()
    suites = [TABLES.get(name, name) for name in arguments.tables]
    peers = [f"--peer={name}" for name in arguments.peers]
    app(["bench", *suites, "--device=cuda", *peers, *options])
