"""Faults at moments that a random seed seldom finds."""

import asyncio
from unittest.mock import patch

from stream_dedupe.errors import UnavailableError
from stream_dedupe.service import deployment, start
from stream_dedupe.state.store import Store
from tests.simulation.loop import PROCESS
from tests.simulation.run import simulate, under_faults
from tests.simulation.stories import STORIES


def test_a_worker_frozen_while_it_starts_takes_no_trimming_for_damage():
    async def resume_positions(*arguments, resume=start.resume_positions):
        process = PROCESS.get()
        if len(process.world.broker.committed("out")) > 3 and not frozen:
            frozen.append(process)
            process.world.freeze(process, 6)
        return await resume(*arguments)

    for seed in range(3):
        frozen = []
        with patch.object(start, "resume_positions", resume_positions):
            simulate(seed, under_faults(STORIES["exact-3-shards"]), hosts=2)
        assert frozen


def test_a_worker_frozen_while_it_starts_takes_no_reshard_for_damage():
    async def check_present(log, deployed, check=deployment._check_present):
        process, names = PROCESS.get(None), deployed.names
        if process and process.disk and process.world.struck["reshard"] and deployed.generation.number == 1:
            late.append(process)
            await process.world.until(lambda: names.changelog(1) not in process.world.broker.topics, "the reshard")
        await check(log, deployed)

    late = []
    with patch.object(deployment, "_check_present", check_present):
        for seed in range(3):
            simulate(seed, under_faults(STORIES["latest-resharded"]), hosts=2)
    assert late


def test_a_disk_that_is_full_from_the_start_only_pauses_the_pipeline():
    def open_store(store, *arguments, open_store=Store.__init__):
        if asyncio.get_running_loop().time() < 2:
            refused.append(store)
            PROCESS.get().stores.remove(store)
            raise UnavailableError("No space left on device.")
        open_store(store, *arguments)

    refused = []
    with patch.object(Store, "__init__", open_store):
        simulate(0, under_faults(STORIES["exact"]))
    assert refused


def test_rows_forwarded_from_a_new_partition_keep_its_number():
    async def script(world):
        story = STORIES["exact-3-shards"](world)
        story.partitions = 1
        story.set_up()
        world.start()
        await world.at_rest()
        world.broker.grow("in", 2)
        for n in range(20):
            story.send({"n": n}, partition=1)
        await world.handled()
        assert [partition for partition, *_ in world.broker.committed("out")] == [1] * 20

    simulate(0, script)
