"""Runs jobs on the workers of a Dask cluster, each of which hands them to its own `Machine`.

A job goes to the least busy worker, and a CUDA job only to one with the resource GPU. Workers are called directly, so
jobs take no Dask threads or resources. Only the dashboard caches results. A job whose worker dies starts again once, if
another is there within 15 s, but a script's real run never does. Workers cancel a lost dashboard's jobs within a
minute.

Files travel with each job. A model or script takes the modules that it imports from its own folder, and the files that
its code or arguments name. A prediction leaves behind the weights beside a config.json.
"""
