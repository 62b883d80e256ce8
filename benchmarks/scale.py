"""The service beside itself: with shards, metrics, a window, no input, a large state and a long stream."""

import argparse
import threading
import time
import urllib.request
from collections import defaultdict
from contextlib import ExitStack, suppress
from itertools import islice

from benchmarks.rig import RULES, bench_broker, fill, our_command, rates, running, show, size_mb, watch
from benchmarks.workload import events, typical
from stream_dedupe.kafka.local import free_port

ROUND = 500_000


def measure(broker, folder, topic, output, settings, expected, count, top=""):
    broker.create(output, 4, {"cleanup.policy": "compact" if "latest" in settings else "delete"})
    log = folder / f"{output}.log"
    with running(our_command(broker, folder, topic, output, settings, top), log) as process:
        samples = watch(broker, process, output, expected, log)
    show(output, rates(samples, count / expected) | {"disk_mb": size_mb(folder / f"{output}-state")})
    broker.delete(output)
    return samples


def shards(broker, folder, args):
    for topic, counts in [("keyed", [1, 4, 32]), ("unkeyed", [1, 4])]:
        expected = fill(broker, topic, args.events, typical, unkeyed=topic == "unkeyed")["exact"]
        for count in counts:
            measure(broker, folder, topic, f"{topic}-{count}-shards", f"shards = {count}", expected, args.events)


def features(broker, folder, args):
    expected, port, done = fill(broker, "events", args.events, typical)["exact"], free_port(), threading.Event()

    def scrape():
        while not done.wait(1):
            with suppress(OSError):
                urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics").read()

    threading.Thread(target=scrape, daemon=True).start()
    measure(broker, folder, "events", "plain", "", expected, args.events)
    measure(broker, folder, "events", "metrics", "", expected, args.events, f'[http]\nlisten = "127.0.0.1:{port}"')
    done.set()
    # The events are 2 ms apart, so this window holds 300,000 of them, and its sweep never rests.
    measure(broker, folder, "events", "window", 'window = "10m"', expected, args.events)

    settings = f'{RULES["latest"]}\ntable = {{ url = "sqlite:///idle.db" }}'
    with running(our_command(broker, folder, "nothing", "idle", settings), folder / "idle.log") as process:
        time.sleep(5)
        process.cpu_percent()
        time.sleep(10)
        show("idle, with a table", {"percent_of_a_core": process.cpu_percent()})


def state(broker, folder, args):
    """Every event is new, so the state ends with one entry for each."""
    broker.create("many", 4)
    producer = broker.producer(**{"compression.type": "lz4", "linger.ms": 50, "batch.size": 65536})
    event = b'{"id":%d,"kind":"page_view","page":"/product/%d","customer":{"country":"FR","plan":"trial"}}'
    for start in range(0, args.remembered, 50_000):
        for number in range(start, start + 50_000):
            producer.produce("many", event % (number, number % 9973), b"%d" % (number % 1_000_003))
        producer.flush()
    samples = measure(broker, folder, "many", "large-state", "", args.remembered, args.remembered)
    early, late = rates(samples, 1, 0.05, 0.15), rates(samples, 1, 0.8, 1)
    show("around a tenth, and in the last fifth", [early["events_per_s"], late["events_per_s"]])


def levelling(broker, folder, args):
    """A stream over 200,000 keys, in rounds. Shows the megabytes of disk and of changelog after each."""
    rules = {"window": 'window = "10m"', "latest": RULES["latest"]}
    broker.create("steady", 4)
    producer, stream = broker.producer(**{"compression.type": "lz4"}), events(args.rounds * ROUND, keys=200_000)
    disks, changelogs = defaultdict(list), defaultdict(list)
    with ExitStack() as stack:
        for name, settings in rules.items():
            stack.enter_context(running(our_command(broker, folder, "steady", name, settings), folder / f"{name}.log"))
        for _ in range(args.rounds):
            for customer, time_ms, value, _ in islice(stream, ROUND):
                producer.produce("steady", value, str(customer), timestamp=time_ms)
                producer.poll(0)
            producer.flush()
            time.sleep(3)
            for name in rules:
                [changelog] = [topic for topic in broker.topics() if f".{name}.changelog." in topic]
                disks[name].append(size_mb(folder / f"{name}-state"))
                changelogs[name].append(sum(len(record.value()) for record in broker.read(changelog)) >> 20)
    for name in rules:
        show(name, {"emitted": sum(broker.ends(name)), "disk_mb": disks[name], "changelog_mb": changelogs[name]})


PARTS = {part.__name__: part for part in (shards, features, state, levelling)}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--events", type=int, default=1_500_000)
    parser.add_argument("--remembered", type=int, default=30_000_000)
    parser.add_argument("--rounds", type=int, default=20, help=f"of {ROUND:,} events each")
    args = parser.parse_args()
    with bench_broker() as (broker, folder):
        for part in args.parts:
            PARTS[part](broker, folder, args)


if __name__ == "__main__":
    main()
