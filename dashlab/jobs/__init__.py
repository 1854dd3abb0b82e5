"""Runs jobs in worker processes, with a cache, progress, cancellation and limits.

`Runner` joins identical jobs and reads the cache, and `Machine` runs the rest, here or inside a Dask worker. A worker
talks to its job through files in a folder, and its result is never unpickled. On Linux the dashboard forks workers from
a process that has torch loaded, with the modules that each feature lists in `PRELOAD`. Workers run with
OMP_WAIT_POLICY=passive unless it is set, since they share the cores with a browser.

Every temporary file goes under `janitor.scratch_folder()`, and every worker is registered with `janitor.watch`. If the
janitor is killed too, a later process removes the folder once it is a day old. On Linux a worker adopts its orphans, so
a program that a model detaches ends with the job.

A result is cached under its task, dashlab's source, the environment's packages, the machine, and the variables that
steer torch. It is void once a file that the job opened from Python changes, or its checksum fails. What cannot be
written to the cache goes to the scratch folder.

A task with `comes_in_parts` calls its function's third argument with the result so far, and a view gets that from
`wait_for_part`. One that `gives_way` comes last in the `queue`.
"""
