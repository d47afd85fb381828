"""Prints the median time to spawn `bash -c true` and wait for it."""

import os
import shutil
import statistics
import time

bash, env, times = shutil.which("bash"), dict(os.environ), []
for _ in range(100):
    start = time.perf_counter_ns()
    os.waitpid(os.posix_spawn(bash, ["bash", "-c", "true"], env), 0)
    times.append(time.perf_counter_ns() - start)
print(f"{statistics.median(times):.0f}ns")
