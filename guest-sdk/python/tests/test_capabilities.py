import urllib.request
from datetime import timedelta
from decimal import Decimal

import pytest
import requests

from weir_sdk import Done, Publish, Reject, Retry, Unavailable, handler, http, kv, log, metrics, sql
from weir_sdk.testing import FakeHost, message

URL = "http://127.0.0.1:9/orders"


def test_the_fake_host_records_every_capability_and_serves_only_while_entered():
    host = FakeHost(
        http=lambda _: http.Response(200, b'{"ok": 1}'), sql=lambda *_: [{"n": 1}], kv={"a": b"1"}
    )
    with host:
        assert http.post(URL, json={"id": 1}).json() == {"ok": 1}
        assert (sql.query("SELECT $1", 1), sql.execute("DELETE")) == ([{"n": 1}], 1)
        kv.set("b", kv.get("a"))
        kv.delete("a")
        log.warn("careful")
        metrics.observe("size", 2, name="x")
    assert (host.requests[0].json(), host.requests[0].header("Content-Type")) == (
        {"id": 1},
        "application/json",
    )
    assert host.statements == [("SELECT $1", (1,)), ("DELETE", ())]
    assert (host.kv, host.logs) == ({"b": b"1"}, [("warn", "careful")])
    assert host.observed == [("size", 2, {"name": "x"})]
    with pytest.raises(RuntimeError, match="kv can be used only while"):
        kv.get("a")


def test_a_misspelt_option_and_a_number_for_bytes_are_errors():
    with pytest.raises(TypeError, match="'data'"):
        http.post(URL, data=b"lost")
    with pytest.raises(TypeError):
        Publish("topic", 5)


def with_urllib():
    with urllib.request.urlopen(URL, b"body", timeout=2) as response:
        return response.read()


def with_requests():
    return requests.post(URL, b"body", timeout=2).content


@pytest.mark.parametrize("post", [with_urllib, with_requests])
def test_a_standard_client_goes_through_the_host(post):
    @handler
    def handle(message):
        return Done(Publish("answers", post()))

    host = FakeHost(http=lambda _: http.Response(200, b"thanks"))
    assert host.handle(handle, message()) == Done(Publish("answers", "thanks"))
    (request,) = host.requests
    assert (request.method, request.url, request.body) == ("POST", URL, b"body")
    assert request.timeout == timedelta(seconds=2)
    assert [request.header(name) for name in ("host", "connection", "content-length")] == [None] * 3
    assert isinstance(FakeHost().handle(handle, message()), Unavailable)


@pytest.mark.parametrize("get", [urllib.request.urlopen, lambda url: requests.get(url).raise_for_status()])
@pytest.mark.parametrize(
    ("status", "outcome"),
    [
        (404, Reject("HTTP 404")),
        (409, Retry("HTTP 409", after=timedelta(seconds=3))),
        (502, Unavailable("HTTP 502", after=timedelta(seconds=3))),
        (429, Unavailable("HTTP 429", after=timedelta(seconds=3))),
        (500, Retry("HTTP 500", after=timedelta(seconds=3))),
    ],
)
def test_a_standard_clients_status_error_is_its_outcome_and_hides_the_url(get, status, outcome):
    def plain(message):
        get(f"{URL}?token=hunter2")

    def wrapping(message):
        try:
            plain(message)
        except OSError as error:
            raise RuntimeError("no luck") from error

    host = FakeHost(http=lambda _: http.Response(status, headers=[("retry-after", b"3")]))
    assert host.handle(handler(plain), message()) == outcome
    told = host.handle(handler(wrapping), message()).reason + str(host.logs)
    assert f"HTTPError: HTTP {status}" in told
    assert "/orders" not in told
    assert "hunter2" not in told


@pytest.mark.parametrize(
    "post", [with_urllib, lambda: requests.post(URL, b"body").raise_for_status()], ids=["urllib", "requests"]
)
@pytest.mark.parametrize(("status", "kind"), [(302, Unavailable), (303, Reject), (307, Unavailable)])
def test_a_standard_client_does_not_follow_what_the_host_would_not(post, status, kind):
    @handler
    def handle(message):
        post()
        return Done()

    redirect = http.Response(status, headers=[("location", b"http://127.0.0.1:9/login?token=1")])
    host = FakeHost(http=lambda request: redirect if request.url == URL else http.Response(200))
    assert host.handle(handle, message()) == kind(f"HTTP {status}: redirected to /login")
    assert len(host.requests) == 1


def test_a_plugin_that_asks_for_redirects_gets_them():
    host = FakeHost(http=lambda _: http.Response(302, headers=[("location", b"/next")]))
    with host, host:
        assert requests.get(URL, allow_redirects=False).ok
        assert not requests.post(URL).ok
    assert [request.header("weir-redirect") for request in host.requests] == ["manual", None]


def test_numbers_are_written_back_with_every_digit():
    text = '{"id": 9007199254740993, "amounts": [1234567890123456.78, 0.1], "1": null}'
    host = FakeHost(http=lambda _: http.Response(200))
    with host:
        for order in (message(text).json(), message(text).json(parse_float=Decimal)):
            http.post(URL, json=order)
    assert [request.body.decode() for request in host.requests] == [text] * 2
    assert message(text).json()["amounts"][0] * 1.0 == 1234567890123456.78


def test_any_timestamp_can_be_read():
    assert [message(timestamp_ms=ms).timestamp.year for ms in (-(2**63), 0, 2**63 - 1)] == [1, 1970, 9999]


def test_a_status_error_raised_for_a_success_is_never_done():
    @handler
    def handle(message):
        raise requests.HTTPError(response=requests.get(URL))

    assert isinstance(FakeHost(http=lambda _: http.Response(200)).handle(handle, message()), Retry)
