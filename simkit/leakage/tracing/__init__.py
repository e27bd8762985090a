"""Find leaks by tracing a script, a notebook or a function, and rerunning it on altered data.

`api` starts a server process. There `analysis` plans the runs and interprets their traces. Each run is a
child process, in which `runtime` instruments the program, contains its writes and records `events`.
"""
