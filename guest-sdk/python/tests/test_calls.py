import sys
from types import ModuleType

import pytest

from weir_sdk import Done, Pressure, Reject, Retry, Run, Unavailable, bulk_handler, handler, policy, sql
from weir_sdk._plugin import Plugin
from weir_sdk.testing import CallFailed, FakeHost, message


def test_an_exception_fails_only_its_own_message():
    @handler
    def handle(message):
        return Reject(str(1 // int(message.text())))

    first, second, third = FakeHost().handle_batch(handle, [message("1"), message("0"), message("2")])
    assert (first, third) == (Reject("1"), Reject("0"))
    assert isinstance(second, Retry)
    assert second.reason.startswith("ZeroDivisionError: ")
    assert "handle (" in second.reason


def test_a_reason_keeps_the_stack_and_cause_and_nothing_is_logged():
    @handler
    def handle(message):
        try:
            return {}["missing"]
        except KeyError as error:
            raise RuntimeError("long " * 400 + "end") from error

    host = FakeHost()
    reason = host.handle(handle, message()).reason
    assert len(reason) <= 800
    assert "test_calls.py:" in reason
    assert "caused by KeyError: 'missing'" in reason
    assert host.logs == []


@pytest.mark.parametrize("body", [lambda message: None, lambda message: Done, lambda message: sys.exit(0)])
def test_what_is_no_outcome_is_never_done(body):
    assert isinstance(FakeHost().handle(handler(body), message()), Retry)


def test_a_failed_bulk_call_is_rerun_singly_unless_the_downstream_is_at_fault():
    @bulk_handler
    def handle(batch):
        raise sql.Error(batch[0].text(), "the cause")

    assert FakeHost().handle_batch(handle, [message("unavailable")] * 2) == [Unavailable("the cause")] * 2
    assert FakeHost().handle(handle, message("data")) == Reject("the cause")
    with pytest.raises(CallFailed, match="the cause"):
        FakeHost().handle_batch(handle, [message("data")] * 2)
    with pytest.raises(CallFailed, match="1 outcomes for 2 messages"):
        FakeHost().handle_batch(bulk_handler(lambda batch: [Done()]), [message()] * 2)


def test_a_policy_that_gives_no_decision_fails():
    with pytest.raises(CallFailed, match="returned Done, which is not a decision"):
        FakeHost().decide(policy(lambda pressure, message: Done()), Pressure(), message())


def test_an_async_policy_and_a_module_without_one_plugin_are_refused():
    async def decide(pressure, message):
        return Run()

    with pytest.raises(TypeError, match="cannot be async"):
        policy(decide)
    with pytest.raises(LookupError, match="has 0"):
        Plugin.within(ModuleType("empty"))


def test_a_bulk_call_that_reorders_its_batch_fails_and_passes_singly():
    @bulk_handler
    def handle(batch):
        batch.sort(key=lambda message: message.text())
        return [Reject(message.text()) for message in batch]

    with pytest.raises(CallFailed, match="changed the order"):
        FakeHost().handle_batch(handle, [message("b"), message("a")])
    assert FakeHost().handle_batch(handle, [message("a"), message("b")]) == [Reject("a"), Reject("b")]
    assert FakeHost().handle(handle, message("b")) == Reject("b")
