"""Run callables on threads, processes or a cluster. Nothing here depends on what they compute.

`worker_pool.WorkerPool` runs tasks whose size it chooses, and adds workers as a run turns out to be long.
`process_map.ProcessMap` is an ordered `map` on processes. `progress.ProgressBar` reports on either.
"""
