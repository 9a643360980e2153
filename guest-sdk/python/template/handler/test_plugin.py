from plugin import handle
from weir_sdk import Done, Reject
from weir_sdk.testing import FakeHost, message


def test_a_good_order_is_done_and_counted():
    host = FakeHost()
    assert host.handle(handle, message({"id": "o-1", "amount": 19.9})) == Done()
    assert host.added == [("orders", 1, {})]


def test_what_is_no_order_is_rejected():
    for payload in ["not JSON", {"id": "o-1"}, {"id": "o-1", "amount": 0}]:
        assert isinstance(FakeHost().handle(handle, message(payload)), Reject)


def test_the_settings_limit_the_amount():
    outcome = FakeHost().handle(handle, message({"id": "o-1", "amount": 11}), settings={"max_amount": 10})
    assert outcome == Reject("the amount is above 10")
