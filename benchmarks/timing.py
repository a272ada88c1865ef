"""Clocks and tables for the benchmarks."""

import time

import numpy as np


def seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def processor_seconds(function):
    """Summed over all threads."""
    start = time.process_time()
    function()
    return time.process_time() - start


def warm_seconds(function, repeats=3):
    """The best of a few calls, after one that may compile."""
    function()
    return min(seconds(function) for _ in range(repeats))


def geometric_mean(values):
    return float(np.exp(np.mean(np.log(values))))


def print_header(*names):
    print_row(*names)
    print_row(*["---"] * len(names))


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)
