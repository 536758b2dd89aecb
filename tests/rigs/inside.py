"""A way into a fleet's insides, for what no command can set up or show."""

from contextlib import closing, contextmanager

import obk


def context_of(root):
    return closing(obk.Context(obk.Fleet(root)))


@contextmanager
def state_of(root):
    with context_of(root) as ctx:
        yield ctx.state
