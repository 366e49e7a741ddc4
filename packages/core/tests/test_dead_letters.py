"""Finding, mending and redriving dead letters, as the command line and the console do."""

import asyncio
import time
from contextlib import asynccontextmanager
from dataclasses import dataclass

import pytest
from kit.apps import Letters, Probe, other_tasks
from kit.broker import Log, Queue

from headrace import App, DecodeError, Reject, Router, TransportError, UnsupportedError, Write
from headrace._operations.dead import in_jobs
from headrace.operations import Operations, Place, Selection, without_passwords
from headrace.ports import Outgoing
from headrace_conformance.clock import virtual_clock
from headrace_memory import MemoryStore

ALL = Selection()


@dataclass(frozen=True)
class Order:
    number: int
    currency: str = "EUR"


class Shop(Probe):
    """Rejects each order that is not in euros, until it `takes_all`."""

    takes_all = False

    def __init__(self, **options):
        super().__init__(self.check, Order, **options)
        self.messages = {}

    def check(self, batch, context):
        for order, message in zip(batch, context.messages, strict=True):
            if self.takes_all or order.currency == "EUR":
                self.messages[order.number] = message
            elif order.currency == "USD":
                message.fail(Reject(f"order {order.number} is in 'USD'"))
            else:
                message.fail(Reject("the bank at https://shop:hunter2@bank/pay is closed"))

    @asynccontextmanager
    async def after(self, *orders):
        async with self.app:
            await self.writer.write_many(orders)
            await asyncio.sleep(5)
        async with Operations(self.app) as self.operations:
            yield (await self.operations.places(self.channel.name))[0]

    async def runs(self):
        async with self.app:
            await asyncio.sleep(5)
        return self.handled


@pytest.fixture(params=["dead jobs", "ordered dead jobs", "a queue of jobs"])
def shop(request):
    store = MemoryStore()
    target = store.queue("dead") if request.param == "a queue of jobs" else None
    queue = store.queue("orders", ordered="ordered" in request.param)
    return Shop(transport=queue, dead_letter=target, key=lambda order: str(order.number))


def orders(*currencies):
    return [Write(Order(n, each), id=f"order-{n}") for n, each in enumerate(currencies)]


@virtual_clock
async def test_letters_are_grouped_by_cause_and_filtered(shop):
    async def ids(**conditions):
        return sorted(each.id[-1] for each in await place.find(Selection(**conditions)))

    async with shop.after(*orders("USD", "EUR", "GBP", "USD")) as place:
        (common, count), (rare, _) = Place.causes(await place.find())
        assert (common, count) == ("Reject: order … is in …", 2)
        assert "hunter2" not in repr(await place.find(whole=True))
        assert await ids(cause=common) == await ids(error="'USD'") == ["0", "3"]
        assert await ids(cause=rare) == await ids(text="GBP") == await ids(ids=["order-2"]) == ["2"]
        assert await ids(since=time.time() + 3600) == await ids(ids=["order"]) == []
        assert (await shop.operations.status()).channels["items"].dead == 3


@virtual_clock
async def test_a_redrive_restores_the_message_beside_a_waiting_one_of_its_id(shop):
    letter = Write(Order(1, "USD"), id="same", key="customer", headers={"tenant": "acme"})
    async with shop.after(letter) as place:
        async with shop.app.running(consume=False):
            await shop.writer.write(Order(2), id="same")
        assert (await place.redrive(ALL, user="ops")).done == 1
        assert await place.find() == []
    shop.takes_all = True
    await shop.runs()
    restored = shop.messages
    assert sorted(restored) == [1, 2]
    assert (restored[1].id, restored[1].key) == ("same", "customer")
    assert restored[1].headers == {"tenant": "acme"}


@virtual_clock
async def test_an_edit_is_checked_against_the_item_type(shop):
    async with shop.after(*orders("USD")) as place:
        [letter] = await place.find()
        with pytest.raises(DecodeError, match="number"):
            await place.edit(letter.ref, b'{"number":"one"}', user="ops", redrive=True)
        assert (await place.find())[0].body == letter.body
        await place.edit(letter.ref, b'{"number":0}', user="ops")
        await place.redrive(Selection(refs=[letter.ref]), user="ops")
        verbs = [each.verb for each in await shop.operations.actions()]
    assert (await shop.runs())[-1] == Order(0)
    assert verbs == ["redrive", "edit"]


@virtual_clock
async def test_a_purge_takes_only_what_matches_and_reports_progress(shop):
    seen = []
    async with shop.after(*orders(*["USD"] * 1500, "GBP")) as place:
        chosen = Selection(error="USD")
        await place.purge(chosen, user="ops", on_progress=lambda each: seen.append(each.done))
        assert [each.id for each in await place.find()] == ["order-1500"]
    assert seen == [1000, 1500]


@virtual_clock
async def test_a_redrive_ends_though_its_letters_fail_again(shop):
    async with shop.after(*orders(*["USD"] * 1200)) as place, shop.app:
        assert (await place.redrive(ALL, user="ops")).done == 1200


class Source(MemoryStore):
    fault = None

    async def put_jobs(self, queue, messages):
        if self.fault is not None:
            await self.fault()
        await super().put_jobs(queue, messages)


@virtual_clock
async def test_a_redrive_that_fails_or_is_killed_loses_nothing():
    async def refuse():
        raise TransportError("the disk is full", retryable=False)

    source = Source()
    shop = Shop(transport=source.queue("orders"), dead_letter=MemoryStore().queue("dead"))
    async with shop.after(*orders("USD", "USD")) as place:
        source.fault = refuse
        progress = await place.redrive(ALL, user="ops")
        assert (progress.done, progress.failed) == (0, 2)
        assert "the disk is full" in progress.reasons[0]
        assert "first with id" in progress.reasons[0]
        source.fault = asyncio.Event().wait
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(place.redrive(ALL, user="ops"), 1)
        assert len(await place.find()) == 2
    assert not other_tasks()


@virtual_clock
async def test_channels_that_share_a_target_each_get_back_their_own():
    store, app = MemoryStore(), App()
    one, other = (
        Shop(app=app, name=name, transport=store.queue(name), dead_letter=store.queue("dead"))
        for name in ("one", "other")
    )
    async with app:
        await other.writer.write(Order(9, "USD"))
    await store.put_jobs("dead", [Outgoing(b"{}", id="of no known channel")])
    async with one.after(Order(1, "USD")) as place:
        progress = await place.redrive(ALL, user="ops")
    assert (progress.done, progress.failed) == (1, 1)
    assert (await store.counts())["dead"].waiting == 2


@virtual_clock
async def test_a_routes_letter_is_checked_against_its_own_type_and_finds_its_route():
    store = MemoryStore()
    router = Router(store.queue("events"), header="type")
    shop = Shop(transport=router.route("order"), dead_letter=store.queue("dead"))
    Probe(None, int, app=shop.app, name="other", transport=router.route("number"))
    async with shop.after(Order(1, "USD")) as place:
        [letter] = await place.find()
        with pytest.raises(DecodeError):
            await place.edit(letter.ref, b"7", user="ops")
        await place.edit(letter.ref, b'{"number":1}', user="ops", redrive=True)
    assert (await shop.runs())[-1] == Order(1)


@virtual_clock
async def test_writing_back_to_a_log_must_be_asked_for():
    shop = Shop(transport=(log := Log()), dead_letter=MemoryStore().queue("dead"))
    async with shop.after(Order(1, "USD")) as place:
        with pytest.raises(UnsupportedError, match="--to-source"):
            await place.redrive(ALL, user="ops")
        assert len(log.items) == 1
        await place.redrive(ALL, user="ops", to_source=True)
    assert len(log.items) == 2


@pytest.mark.parametrize(("target", "reason"), [(Letters(), "a function"), (Queue(), "be read")])
@virtual_clock
async def test_a_place_that_cannot_be_read_says_why_and_has_no_count(target, reason):
    shop = Shop(transport=Queue(), dead_letter=target)
    async with shop.after() as place:
        assert (place.can_purge, place.can_redrive) == (False, False)
        with pytest.raises(UnsupportedError, match=reason):
            await place.find()
        assert (await shop.operations.status()).channels["items"].dead is None


@virtual_clock
async def test_a_transport_that_hangs_spoils_only_its_own_channel():
    class Hung(MemoryStore):
        async def job_backlog(self, queue):
            await asyncio.Event().wait()

    shop = Shop(transport=MemoryStore().queue("orders"))
    Probe(app=shop.app, name="hung", transport=Hung().queue("orders"))
    async with Operations(shop.app) as operations:
        well, hung = (await operations.status(patience=1)).channels.values()
    assert (well.waiting, well.concerns) == (0, [])
    assert (hung.waiting, hung.dead, hung.concerns) == (None, None, ["unreachable"])
    assert not other_tasks()


@virtual_clock
async def test_a_scheduled_job_and_a_schedule_can_be_run_now():
    store = MemoryStore()
    shop = Shop(transport=store.queue("orders"))
    shop.app.schedule(shop.channel, name="yearly", cron="0 0 29 2 *", item=Order(3), store=store)
    async with shop.after(Write(Order(1), delay=9999), Write(Order(2), delay=9999)):
        jobs = await shop.operations.jobs("items", "scheduled", Selection(text='"number":2'))
        assert await shop.operations.run_jobs_now("items", [jobs[0].ref], user="ops") == 1
        await shop.operations.run_schedule("yearly", user="ops")
    assert await shop.runs() == [Order(2), Order(3)]


@pytest.mark.parametrize(
    "text",
    ["postgresql://shop:p@ss@db/x", "redis://:p@ss@db", "host=db password=p@ss", "?Password=p@ss&"],
)
def test_no_form_of_a_password_is_shown(text):
    assert "***" in without_passwords(text)
    assert "p@ss" not in without_passwords(text)


@pytest.mark.parametrize("text", ["items", "attempts", "headrace"])
@virtual_clock
async def test_a_text_that_no_letter_shows_purges_nothing(shop, text):
    async with shop.after(*orders("USD")) as place:
        assert await place.find(Selection(text=text)) == []
        assert (await place.purge(Selection(text=text), user="ops")).done == 0


@virtual_clock
async def test_another_apps_letter_goes_back_only_by_its_id():
    store = MemoryStore()
    theirs, ours = (
        Shop(name=name, transport=store.queue(name), dead_letter=store.queue("dead"))
        for name in ("billing", "orders")
    )
    async with theirs.after(*orders("USD")), ours.after() as place:
        assert (await place.redrive(ALL, user="ops")).failed == 1
        assert (await place.redrive(Selection(ids=["order-0"]), user="ops")).done == 1


@virtual_clock
async def test_a_redrive_of_many_pages_takes_them_all_and_the_oldest_first(monkeypatch):
    monkeypatch.setattr(in_jobs, "_LARGEST_PAGE", 3)
    monkeypatch.setattr(in_jobs, "_JOBS_A_CALL", 2)
    shop = Shop(transport=MemoryStore().queue("orders"))
    requeue, seen = MemoryStore.requeue_numbered, []

    def watched(store, queue, numbers):
        seen.extend(numbers)
        return requeue(store, queue, numbers)

    monkeypatch.setattr(MemoryStore, "requeue_numbered", watched)
    async with shop.after(*orders(*["USD"] * 8)) as place:
        assert (await place.redrive(ALL, user="ops")).done == 8
    assert seen == sorted(seen)
