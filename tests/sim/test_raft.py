"""A public Raft library, as it is installed. Only its transport, which it asks its user for, is ours."""

from tests.support import lzreplay_json

SCENARIO = """
import asyncio, itertools, logging
from aioraft import Raft
from aioraft.types import RaftState
from lzreplay.sim import Faults, SimCase

logging.disable(logging.CRITICAL)
NAMES = ["a", "b", "c"]

class Transport:
    def __init__(self, endpoint):
        self.endpoint, self.replies, self.ids = endpoint, {}, itertools.count()

    def bind(self, raft):
        self.raft = raft

    async def call(self, to, method, arguments):
        number = next(self.ids)
        reply = self.replies[number] = asyncio.get_running_loop().create_future()
        self.endpoint.send(to, (number, method, arguments))
        try:
            return await asyncio.wait_for(reply, 1)
        except TimeoutError:
            return arguments["term"], False

    async def request_vote(self, *, to, **arguments):
        return await self.call(to, "on_request_vote", arguments)

    async def append_entries(self, *, to, **arguments):
        return await self.call(to, "on_append_entries", arguments)

    async def serve(self):
        while True:
            sender, (number, method, body) = await self.endpoint.receive()
            if method:
                self.endpoint.send(sender, (number, None, await getattr(self.raft, method)(**body)))
            elif not (reply := self.replies.pop(number)).done():
                reply.set_result(body)

async def elect(world):
    leaders = {}

    async def main(node):
        async def changed(state):
            if state is RaftState.LEADER:
                leader = leaders.setdefault(raft.current_term, node.name)
                assert leader == node.name, "two leaders in one term"

        transport, others = Transport(node.endpoint), [name for name in NAMES if name != node.name]
        raft = await Raft.new(node.name, transport, transport, others, changed)
        await asyncio.gather(transport.serve(), raft.main())

    for name in NAMES:
        world.spawn(name, main)
    await asyncio.sleep(3)

case = SimCase(elect, faults=Faults(max_latency_s=0.3, message_loss=0.05))
"""


def test_two_leaders_in_one_term_are_found_and_replayed(tmp_path):
    (tmp_path / "election.py").write_text(SCENARIO)
    code, report = lzreplay_json(
        "sim", "run", "election:case", "--seeds", 200, "--fail-fast", "--jobs", 1, cwd=tmp_path
    )
    [finding] = report["findings"]
    assert (code, finding["message"]) == (1, "AssertionError: two leaders in one term")
    replay = ["sim", "replay", "election:case", finding["capsule"]]
    code, report = lzreplay_json(*replay, cwd=tmp_path)
    assert (code, report["exact"]) == (1, True)
