"""Runs a traced TIR function on numpy arrays. A dialect adds its operations, and says what each core runs.

`reader` turns TIR into the plain tree of `ir`. `launch` binds it to arguments and starts one coroutine per `core`.
Inside a core, loops run as `lanes`: every iteration at once, one array operation per statement.
"""
