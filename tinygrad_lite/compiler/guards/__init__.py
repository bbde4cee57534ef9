"""Find the state that a traced function read, and check at each call that it is unchanged.

`monitoring` reports the code that a trace runs to `observer`, which passes the names in that code to
`builder`. The builder walks the reachable objects, and creates the guards that `guard` defines. If the
trace fails, `rollback` undoes its side effects.
"""
