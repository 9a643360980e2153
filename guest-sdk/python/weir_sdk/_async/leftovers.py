"""The timers of calls that are over.

Another call may depend on one, as on `call_later(1, semaphore.release)`, and nothing says so. So they still
fire. They are kept in queues by their length, so that many of one kind do not crowd out a limiter's timer.
"""

from bisect import bisect_right, insort
from math import frexp

from .requests import WHEN, Timer

# In each queue. Further ones fire early, since one that is dropped may hold a permit for ever.
_MOST_SINGLE = 1024
# In each queue. Further ones are dropped, since one that fires would come back.
_MOST_REPEATING = 256


class Leftovers:
    def __init__(self) -> None:
        self.queues: dict[tuple[int, bool], list[Timer]] = {}
        """By the power of two of the time left, and whether they repeat. The first timer is due first."""

    def keep(self, timer: Timer, now: float, repeats: bool) -> None:
        """It `repeats` if it was set after its call's end, as by a callback that sets itself again."""
        _, power = frexp(min(max(timer.at - now, 0.001), 1e6))
        insort(self.queues.setdefault((power, repeats), []), timer, key=WHEN)

    def earliest(self) -> float:
        return min(queue[0].at for queue in self.queues.values())

    def take_ripe(self, now: float) -> list[Timer]:
        ripe: list[Timer] = []
        for (power, repeats), queue in list(self.queues.items()):
            if len(queue) > (_MOST_REPEATING if repeats else _MOST_SINGLE):
                queue[:] = [timer for timer in queue if timer.callback]
            if repeats:
                del queue[:-_MOST_REPEATING]
            count = max(bisect_right(queue, now, key=WHEN), len(queue) - _MOST_SINGLE)
            ripe += queue[:count]
            del queue[:count]
            if not queue:
                del self.queues[power, repeats]
        return sorted(ripe, key=WHEN)
