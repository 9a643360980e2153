"""Async handlers as a plugin's own tests see them."""

import asyncio
from datetime import timedelta

import httpx
import pytest

import weir_sdk
from weir_sdk import Done, Publish, Reject, Retry, Unavailable, bulk_handler, handler
from weir_sdk.aio import http, kv, sql
from weir_sdk.testing import CallFailed, FakeHost, message

URL = "http://127.0.0.1:9/orders"


def now():
    return asyncio.get_running_loop().time()


async def slowly(request):
    await asyncio.sleep(float(request.body))
    return http.Response(200, request.body)


def test_every_capability_can_be_awaited_and_the_blocking_ones_still_work():
    @handler
    async def handle(message):
        await kv.set("b", await kv.get("a"))
        await kv.delete("a")
        mine = sql.transaction(message)
        assert await asyncio.gather(mine.query("SELECT $1", 1), mine.execute("DELETE")) == [[{"n": 1}], 1]
        assert weir_sdk.kv.get("b") == b"1"
        return (await http.post(URL, json={"id": 1})).outcome()

    host = FakeHost(http=lambda _: http.Response(503), sql=lambda *_: [{"n": 1}], kv={"a": b"1"})
    assert host.handle(handle, message()) == Unavailable("HTTP 503")
    assert host.statements == [("SELECT $1", (1,)), ("DELETE", ())]
    assert (host.kv, host.requests[0].json()) == ({"b": b"1"}, {"id": 1})


def test_requests_run_at_once_and_timeouts_cut_them_short():
    @handler
    async def handle(message):
        began = now()
        answers = await asyncio.gather(http.post(URL, body="3"), http.post(URL, body="2"))
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(http.post(URL, body="9"), 1)
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(2):
                await http.post(URL, body="9")
        return Reject(f"{[answer.text() for answer in answers]} after {now() - began:.0f} s")

    assert FakeHost(http=slowly).handle(handle, message()) == Reject("['3', '2'] after 6 s")


def test_calls_share_a_semaphore_and_a_queue_also_from_one_test_to_the_next():
    two, queue = asyncio.Semaphore(2), asyncio.Queue(1)

    @handler
    async def handle(message):
        began = now()
        async with two:
            await asyncio.sleep(1)
        await asyncio.gather(queue.get(), queue.put(1))
        return Reject(f"{now() - began:.0f}")

    for _ in range(2):
        outcomes = FakeHost().handle_concurrently(handle, [message()] * 5)
        assert [outcome.reason for outcome in outcomes] == ["1", "1", "2", "2", "3"]


def test_an_exception_fails_only_its_own_message():
    async def leave():
        raise SystemExit(1)

    @handler
    async def handle(message):
        await asyncio.sleep(1)
        if message.text() == "exit":
            await asyncio.create_task(leave())
        if message.text() == "cancel":
            asyncio.current_task().cancel()
            await asyncio.sleep(1)
        return Reject(str(1 // int(message.text())))

    batch = [message(text) for text in ("0", "exit", "cancel", "1")]
    for outcomes in (FakeHost().handle_batch(handle, batch), FakeHost().handle_concurrently(handle, batch)):
        assert [type(outcome) for outcome in outcomes] == [Retry, Retry, Retry, Reject]
        kinds = [outcome._origin.partition("@test_async.py:")[0] for outcome in outcomes[:3]]
        assert kinds == ["ZeroDivisionError", "SystemExit", "CancelledError"]


@pytest.mark.parametrize(
    ("kinds", "outcome"),
    [("data", Reject("data")), ("data other", Retry("other")), ("other conflict", Unavailable("conflict"))],
)
def test_a_task_groups_errors_give_the_outcome_that_costs_least(kinds, outcome):
    def refuse(statement, _):
        raise sql.Error(statement, statement)

    @handler
    async def handle(message):
        async with asyncio.TaskGroup() as group:
            for kind in kinds.split():
                group.create_task(sql.transaction(message).execute(kind))

    assert FakeHost(sql=refuse).handle(handle, message()) == outcome


def test_a_bulk_handler_fails_as_a_plain_one_does():
    @bulk_handler
    async def handle(batch):
        return [(await http.post(URL)).outcome()]

    assert FakeHost().handle_batch(handle, [message()] * 2)[1].reason.startswith("HTTP request denied")
    host = FakeHost(http=lambda _: http.Response(200))
    assert host.handle(handle, message()) == Done()
    with pytest.raises(CallFailed, match="1 outcomes for 2 messages"):
        host.handle_batch(handle, [message()] * 2)


def test_a_call_that_waits_too_long_times_out_and_starts_no_further_message():
    @handler
    async def handle(message):
        await http.post(URL, body="5")
        return Done()

    host = FakeHost(http=slowly, timeout=timedelta(seconds=4))
    assert host.handle_batch(handle, [message()] * 2) == [Retry("the call timed out")] * 2
    assert len(host.requests) == 1


def test_code_that_polls_sees_time_pass():
    @handler
    async def handle(message):
        task = asyncio.create_task(asyncio.sleep(0.01))
        while not task.done():
            await asyncio.sleep(0)
        return Done()

    assert FakeHost().handle(handle, message()) == Done()


def test_an_exception_that_nothing_awaits_is_logged_without_its_text():
    async def fail():
        raise KeyError("hunter2")

    @handler
    async def handle(message):
        asyncio.ensure_future(fail())  # noqa: RUF006
        await asyncio.sleep(1)
        return Done()

    host = FakeHost()
    assert host.handle(handle, message()) == Done()
    ((level, line),) = host.logs
    assert (level, "KeyError@test_async.py:" in line, "hunter2" in line) == ("warn", True, False)


@pytest.mark.parametrize(
    ("attempt", "words"),
    [
        (lambda: asyncio.to_thread(int), "no threads"),
        (lambda: asyncio.open_connection("127.0.0.1", 9), "no sockets"),
    ],
)
def test_what_cannot_work_says_why(attempt, words):
    @handler
    async def handle(message):
        await attempt()

    assert words in FakeHost().handle(handle, message()).reason


def test_the_fakes_serve_an_async_test_too():
    async def test():
        with FakeHost(kv={"a": b"1"}):
            return await kv.get("a")

    assert asyncio.run(test()) == b"1"


def posting(**options):
    @handler
    async def handle(message):
        async with httpx.AsyncClient(timeout=2, **options) as client:
            response = await client.post(f"{URL}?token=hunter2", content=b"body")
        return Done(Publish("answers", response.raise_for_status().content))

    return handle


def test_httpx_goes_through_the_host():
    host = FakeHost(http=lambda _: http.Response(200, b"thanks"))
    assert host.handle(posting(), message()) == Done(Publish("answers", "thanks"))
    with host:
        assert httpx.post(URL, content=b"body", timeout=2).text == "thanks"
    assert [(sent.method, sent.body, sent.timeout) for sent in host.requests] == [
        ("POST", b"body", timedelta(seconds=2))
    ] * 2
    assert [host.requests[0].header(name) for name in ("host", "connection", "content-length")] == [None] * 3


def test_httpx_errors_are_outcomes_that_hide_the_url():
    assert isinstance(FakeHost().handle(posting(), message()), Unavailable)
    host = FakeHost(http=lambda _: http.Response(429, headers=[("retry-after", b"3")]))
    assert host.handle(posting(), message()) == Unavailable("HTTP 429", after=timedelta(seconds=3))


@pytest.mark.parametrize(("follows", "header"), [(True, None), (False, "manual")])
def test_httpx_leaves_redirects_to_the_host(follows, header):
    host = FakeHost(http=lambda _: http.Response(303, headers=[("location", b"/login?token=1")]))
    outcome = host.handle(posting(follow_redirects=follows), message())
    assert outcome == Reject("HTTP 303: redirected to /login")
    assert [request.header("weir-redirect") for request in host.requests] == [header]


def test_what_is_sent_later_keeps_its_bytes_when_the_buffer_is_used_again():
    def values(data):
        record = Publish("out", data, key=memoryview(data), headers={"name": data})
        return [record, weir_sdk.Rewrite(data), weir_sdk.Defer(data), sql.Other("point", data)]

    buffer = bytearray(b"1")
    made = values(buffer)
    buffer[:] = b"2"
    assert made == values(b"1")
