"""The server's memory over a million requests on both protocols, a tenth of them cancelled.

It exits with 1 if memory grows by over 5% after the warm-up.
"""

import asyncio
import itertools
from typing import Any

import grpc
import uvloop

from ringserve.bench.channel import Channel
from ringserve.bench.protocols import Target
from ringserve.bench.script import is_short, memory_mb, verdict
from ringserve.bench.senders import Send, unary_sender
from ringserve.bench.workload import ring_requests, usual_requests
from ringserve.server.launch import ServerProcess
from ringserve.server.scrape import scrape

CALLERS = 32
STEPS = 10
MOST_GROWTH = 0.05


async def answered(send: Send) -> None:
    status = asyncio.get_running_loop().create_future()
    send(lambda name, _: status.set_result(name))
    if await status != "OK":
        raise SystemExit(f"a call ended with {status.result()}")


async def send(address: str, targets: list[Target], count: int) -> int:
    """Returns how many calls were cancelled before their end.

    Those go through grpcio, and the rest through the load generator's much faster client.
    """
    await (fast := Channel(address, None)).connect()
    senders = [
        [unary_sender(fast, each, fast.headers(each.wire.unary, None, s)) for s in (None, 60)]
        for each in targets
    ]
    numbers, cancelled = iter(range(count)), []
    channel: Any
    async with grpc.aio.insecure_channel(address) as channel:
        unary = [channel.unary_unary(target.wire.unary) for target in targets]

        async def caller() -> None:
            for number in numbers:
                target = targets[turn := number // 10 % len(targets)]
                if number % 10:
                    await answered(senders[turn][number % 2])
                    continue
                request = target.requests[number % len(target.requests)]
                # Some are streams, left with replies unread; all go at a varying moment.
                if number % 70:
                    call = unary[turn](request)
                else:
                    call = channel.stream_stream(target.wire.stream)(itertools.repeat(request, 3))
                await asyncio.sleep(0.001 * (number % 3))
                cancelled.append(call.cancel())

        await asyncio.gather(*(caller() for _ in range(CALLERS)))
    fast.close()
    return sum(cancelled)


def main() -> None:
    total = 3000 if is_short(__doc__) else 1_000_000
    requests = ring_requests("rich1", 61) + usual_requests("rich1", 6)
    targets = [Target.of("rich1", requests, "ringserve"), Target.of("rich1", requests, "triton")]
    with ServerProcess("--only", "rich1") as server:
        readings, cancelled = [], []
        for _ in range(1 + STEPS):
            cancelled.append(uvloop.run(send(server.address, targets, total // STEPS)))
            readings.append(memory_mb(server.process.pid))
        metrics = scrape(server.metrics_address)
    print(f"MB after warm-up and after each {total // STEPS:,}:", *(f"{m:.1f}" for m in readings))
    print(f"cancelled in flight: {sum(cancelled[1:]):,}")
    print(f"growth over {total:,} requests: {(growth := readings[-1] / readings[0] - 1):.2%}")
    if metrics.total("memory_bytes") or metrics.total("errors_total", code="INTERNAL"):
        raise SystemExit("cancelled work was left in the queue, or failed")
    verdict(growth <= MOST_GROWTH, f"memory grows by at most {MOST_GROWTH:.0%}")


if __name__ == "__main__":
    main()
