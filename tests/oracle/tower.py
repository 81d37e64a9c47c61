"""A small game, which tests edit as its developers would."""

import json
import random

from lzreplay.oracle import Rejected

CONTENT = {"tower": {"1.0": {"purse": 10, "rope": 4}, "2.0": {"purse": 3, "rope": 4}}}


class Tower:
    version = "0.1.0"

    def versions(self, campaign_id):
        return list(CONTENT.get(campaign_id, ()))

    def start(self, config, version, ids):
        return Climb(CONTENT[config["campaignId"]][version], random.Random(config["seed"]))


class Climb:
    def __init__(self, content, dice):
        self.content, self.dice = content, dice
        self.saved = self.dump({"gold": content["purse"], "bag": [], "floor": 0, "ending": None})

    def dump(self, state):
        return json.dumps(state)

    def state(self):
        return json.loads(self.saved)

    def submit(self, action_id, params):
        state = self.state()
        if state["ending"]:
            raise Rejected("game_over")
        if action_id not in ("search", "buy", "climb", "ring"):
            raise Rejected("unknown_action")
        getattr(self, action_id)(state, **params)
        self.saved = self.dump(state)

    def search(self, state):
        state["gold"] += self.dice.randint(1, 3)

    def buy(self, state, item):
        if state["gold"] < self.content[item]:
            raise Rejected("too_poor")
        state["gold"] -= self.content[item]
        state["bag"].append(item)

    def climb(self, state):
        if "rope" not in state["bag"]:
            raise Rejected("requirement_unmet")
        state["floor"] += 1

    def ring(self, state):
        if state["floor"] < 1:
            raise Rejected("out_of_reach")
        state["ending"] = "bell_rung"

    def status(self):
        return "ended" if self.state()["ending"] else "active"

    def achievements(self):
        state = self.state()
        return {name for name, won in [("shopper", state["bag"]), ("climber", state["floor"])] if won}

    def terminal(self):
        return {"endingId": self.state()["ending"]}
