"""Whether this thread is replaying a graph, whose calls were judged when they were captured."""

import threading


class _State(threading.local):
    is_on = False


state = _State()
