"""The loop as the host sees it: whose request is whose, and what the end of a call does to the others."""

import asyncio
import contextlib
import contextvars

import pytest

from weir_sdk import Done, Reject, Unavailable
from weir_sdk._async.calls import NO_CALL
from weir_sdk._async.loop import Loop
from weir_sdk._async.requests import Timer
from weir_sdk._plugin import Instance
from weir_sdk.testing import FakeHost, message

MESSAGE = contextvars.ContextVar("message")


class Host:
    """A call's message is the coroutine that it runs."""

    def __init__(self):
        self.entered, self.open, self.outcomes, self.now = None, {}, {}, 0.0
        self.loop = Loop(lambda: self.now, lambda call: setattr(self, "entered", call))

    def ask(self, what, is_sql=False):
        return self.loop.request(what, MESSAGE.get() if is_sql else None)

    def step(self, *coroutines, first=1, cancel=(), answer=()):
        async def handle(message):
            MESSAGE.set(message)
            return await message.payload or Done()

        calls = [(id, [message()]) for id in range(first, first + len(coroutines))]
        for (_, (one,)), coroutine in zip(calls, coroutines, strict=True):
            one.payload = coroutine
        answers = [(id, what) for id, (_, what) in self.open.items() if what in answer]
        output = self.loop.step(cancel, answers, Instance("handler", handle), calls)
        self.open = {id: held for id, held in self.open.items() if held[0] not in cancel}
        for id in [*dict(answers), *output.abandoned]:
            del self.open[id]
        self.last = output
        for id, request in output.requests.items():
            what = request.at if isinstance(request, Timer) else request.operation
            self.open[id] = (request.scope.call.id, what)
        self.open = {id: held for id, held in self.open.items() if held[0] not in output.ended}
        self.outcomes |= {id: outcome for id, (outcome,) in output.ended.items()}
        return sorted(self.open.values(), key=str)


@pytest.fixture
def host():
    host = Host()
    yield host
    host.step(cancel=[1, 2])


def test_code_that_another_call_wakes_runs_as_its_own(host):
    lock, seen = asyncio.Lock(), []

    async def write(what):
        async with lock:
            seen.append(host.entered)
            await asyncio.gather(host.ask(what, is_sql=True))

    assert host.step(write("a"), write("b")) == [(1, "a")]
    assert host.step(answer=["a"]) == [(2, "b")]
    assert (seen, host.outcomes) == ([1, 2], {1: Done()})


def test_a_context_that_calls_share_does_not_mix_them(host):
    shared = contextvars.Context()

    async def write(what):
        await asyncio.create_task(host.ask(what), context=shared)

    assert host.step(write("a"), write("b")) == [(1, "a"), (2, "b")]


def test_a_cancelled_task_abandons_its_request_and_an_answer_its_timeout(host):
    async def call(what, seconds):
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(host.ask(what), seconds)
        await host.ask("after")

    assert host.step(call("a", 1), call("b", 2)) == [(1, "a"), (1, 1), (2, "b"), (2, 2)]
    assert host.step(answer=[1, "b"]) == [(1, "after"), (2, "after")]


@pytest.mark.parametrize(("ending", "entered"), [({"cancel": [1]}, NO_CALL), ({"answer": ["main"]}, 1)])
def test_the_end_of_a_call_frees_its_lock_even_if_its_cleanup_waits(host, ending, entered):
    lock, seen = asyncio.Lock(), []

    async def hold():
        async with lock:
            try:
                await host.ask("held")
            finally:
                seen.append(host.entered)
                await host.ask("cleanup")

    async def first():
        asyncio.create_task(hold())  # noqa: RUF006
        await host.ask("main")

    async def second():
        async with lock:
            await host.ask("mine")

    host.step(first())
    host.step(second(), first=2)
    assert host.step(**ending) == [(2, "mine")]
    assert seen == [entered]


def test_a_task_that_ignores_cancellation_neither_spins_nor_joins_a_call_with_the_same_id(host):
    async def stubborn():
        while True:
            with contextlib.suppress(asyncio.CancelledError):
                await host.ask("again")

    host.step(stubborn())
    assert host.step(host.ask("new"), cancel=[1]) == [(1, "new")]
    assert host.outcomes == {}


@pytest.mark.parametrize("wait", [lambda task: task, asyncio.shield, asyncio.gather])
@pytest.mark.parametrize(("cancelled", "left"), [(1, 2), (2, 1)])
def test_a_shared_task_goes_on_for_the_call_that_still_waits(host, wait, cancelled, left):
    shared = []

    async def refresh():
        async with asyncio.timeout(9):
            await asyncio.gather(host.ask("token"))

    async def call():
        shared[:] = shared or [asyncio.create_task(refresh())]
        await wait(shared[0])

    assert host.step(call(), call()) == [(1, "token"), (1, 9)]
    assert host.step(cancel=[cancelled]) == [(left, "token"), (left, 9)]
    assert host.step(answer=["token"]) == []
    assert host.outcomes == {left: Done()}


@pytest.mark.parametrize("answer", [[], ["before"]])
def test_a_shared_task_never_writes_in_another_calls_transaction(host, answer):
    shared = []

    async def write():
        await host.ask("before")
        await host.ask("write", is_sql=True)

    async def call():
        shared[:] = shared or [asyncio.create_task(write())]
        await shared[0]

    host.step(call(), call())
    host.step(answer=answer)
    assert (2, "write") not in host.step(cancel=[1])
    assert host.step(answer=["before"]) == []
    assert isinstance(host.outcomes[2], Unavailable)


def test_a_statement_is_its_messages_whoever_runs_it_and_never_a_later_calls(host):
    lent = []

    async def lend():
        lent.append(MESSAGE.get())
        await host.ask("wait")

    async def borrow():
        await host.loop.request("write", lent[0])

    assert host.step(lend(), borrow()) == [(1, "wait"), (1, "write")]
    assert host.step(cancel=[1]) == []
    assert isinstance(host.outcomes.pop(2), Unavailable)
    assert host.step(lend(), borrow()) == [(1, "wait")]
    assert isinstance(host.outcomes[2], Unavailable)


def test_work_that_a_call_did_not_wait_for_is_not_lost_in_silence(host):
    async def call():
        asyncio.gather(host.ask("post"), host.ask("write", is_sql=True))
        await asyncio.sleep(0)

    with FakeHost() as fake:
        host.step(call(), call())
    assert [request.operation for request in host.last.requests.values()] == ["write"] * 2
    assert sum("a task was unfinished" in line for _, line in fake.logs) == 1


def test_a_call_that_is_over_cannot_block_as_another(host):
    blocked = []

    async def call():
        try:
            await host.ask("a")
        finally:
            host.loop.check_call(is_sql=True)
            blocked.append(host.entered)

    host.step(call(), call())
    host.step(cancel=[1])
    host.step(answer=["a"])
    assert blocked == [2]


def test_a_generator_that_is_left_early_frees_its_lock(host):
    lock = asyncio.Lock()

    async def pages():
        async with lock:
            yield 1

    async def call():
        async for page in pages():
            return Reject(str(page))

    host.step(call(), call())
    assert host.outcomes == {1: Reject("1"), 2: Reject("1")}


def sent(host):
    return [(request.scope.call.id, request.operation) for request in host.last.requests.values()]


@pytest.mark.parametrize("depth", [0, 3])
def test_the_host_hears_of_the_statement_of_a_task_that_had_not_started(host, depth):
    async def write(depth):
        await (asyncio.gather(write(depth - 1)) if depth else host.ask("write", is_sql=True))

    async def call():
        asyncio.create_task(write(depth))  # noqa: RUF006

    host.step(call())
    assert (sent(host), host.outcomes) == ([(1, "write")], {1: Done()})


@pytest.mark.parametrize(("ending", "heard"), [({"answer": ["main"]}, [(1, "write")]), ({"cancel": [1]}, [])])
def test_the_host_hears_of_a_statement_in_the_cleanup_of_a_call_with_an_outcome(host, ending, heard):
    async def work():
        try:
            await host.ask("post")
        finally:
            await host.ask("write", is_sql=True)

    async def call():
        asyncio.create_task(work())  # noqa: RUF006
        await host.ask("main")

    host.step(call())
    host.step(**ending)
    assert sent(host) == heard


def test_the_host_hears_of_the_statement_of_a_task_that_passes_on(host):
    shared = []

    async def first():
        shared.append(asyncio.create_task(host.ask("write", is_sql=True)))
        await asyncio.sleep(0)

    async def second():
        await shared[0]

    host.step(first(), second())
    assert sent(host) == [(1, "write")]
    assert isinstance(host.outcomes[2], Unavailable)


def test_a_task_that_polls_or_cancels_its_call_does_not_keep_the_call_from_ending(host):
    async def poll(main):
        while True:
            main.cancel()
            await asyncio.sleep(0)

    async def call():
        asyncio.create_task(poll(asyncio.current_task()))  # noqa: RUF006

    host.step(call())
    assert host.outcomes == {1: Done()}


def test_a_statement_that_is_cancelled_in_the_step_that_made_it_is_never_sent(host):
    async def call():
        task = asyncio.create_task(host.ask("write", is_sql=True))
        await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])

    host.step(call())
    assert (sent(host), host.outcomes) == ([], {1: Done()})


async def throttle(permits):
    async with asyncio.timeout(100):
        await permits.acquire()
    asyncio.get_running_loop().call_later(60, permits.release)


@pytest.mark.parametrize(("others", "delay", "is_early"), [(0, 0, False), (2000, 5, False), (2000, 60, True)])
def test_a_permit_that_a_timer_returns_outlives_its_call(host, others, delay, is_early):
    permits = asyncio.Semaphore(1)

    async def leave_timers():
        for _ in range(others):
            host.loop.call_later(delay, int)

    host.step(throttle(permits), leave_timers())
    host.step(throttle(permits), first=3)
    assert (3 in host.outcomes) == is_early
    host.step(answer=[5])
    host.step(answer=[60])
    assert host.outcomes[3] == Done()


def test_a_timer_of_an_ended_call_needs_no_one_call_to_stay(host):
    permits = asyncio.Semaphore(1)
    host.step(throttle(permits))
    assert host.step(host.ask("a"), first=2) == [(2, "a"), (2, 60)]
    assert host.step(throttle(permits), first=3, answer=["a"]) == [(3, 100), (3, 60)]
    host.step(cancel=[3])
    host.now = 60
    host.step(throttle(permits), first=4)
    assert host.outcomes[4] == Done()


def test_timers_that_set_themselves_again_run_as_no_call_and_do_not_pile_up(host):
    seen = []

    def tick():
        seen.append(host.entered)
        host.loop.call_later(1, tick)

    async def call():
        for _ in range(2000):
            host.loop.call_later(1, tick)

    host.step(call())
    for host.now in (1, 2):
        seen.clear()
        host.step()
    assert seen == [NO_CALL] * 256
