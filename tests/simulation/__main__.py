"""Runs the engine's simulation for many seeds."""

import argparse

from tests.simulation.scenario import simulate

parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
parser.add_argument("--first", type=int, default=0, help="the first seed")
parser.add_argument("--seeds", type=int, default=10_000, help="how many seeds to run")
arguments = parser.parse_args()
simulate(range(arguments.first, arguments.first + arguments.seeds))
