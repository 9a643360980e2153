import urllib.request
from datetime import timedelta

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


def test_a_status_error_raised_for_a_success_is_never_done():
    @handler
    def handle(message):
        raise requests.HTTPError(response=requests.get(URL))

    assert isinstance(FakeHost(http=lambda _: http.Response(200)).handle(handle, message()), Retry)
