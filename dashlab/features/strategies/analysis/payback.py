"""When compiling has saved as much time as it took."""

import math
from dataclasses import replace

import numpy as np

from dashlab.features.strategies.analysis.routes import RoutePlan
from dashlab.features.strategies.records import Measured
from dashlab.records.timings import Timing


def mixed(timings: list[Timing], weights: list[int]) -> Timing:
    """The time of an average request, with each quartile averaged over the shapes."""
    median, low, high = np.average([(t.median_s, t.low_s, t.high_s) for t in timings], 0, weights).tolist()
    return Timing(median, low, high, min(timing.rounds for timing in timings), timings[0].device)


def with_payback(measured: Measured, eager: Timing, plan: RoutePlan) -> Measured:
    """The JIT compiles every shape of the whole stream, and again whenever its cache has dropped one."""
    upfront_s, recompile_s = measured.compile_s, 0.0
    if measured.name == "jit" and measured.compiles:
        first_compiles = {compile.path: compile.seconds for compile in reversed(measured.compiles)}
        each_s = sum(first_compiles.values()) / len(first_compiles)
        upfront_s, recompile_s = each_s * len(plan.counts), each_s * plan.lasting_miss_rate()
    saving_s = eager.median_s - measured.steady.median_s - recompile_s
    pays = measured.steady.clearly_below(eager) and saving_s > 0
    requests = math.ceil(upfront_s / saving_s) if pays else None
    return replace(measured, upfront_s=upfront_s, recompile_s=recompile_s, payback_requests=requests)
