"""For tests that play in this process."""

from tests.adapters.scene import POLICY, Scene


class Desk:
    def __init__(self, world):
        self.world, self.gate = world, world.connect(POLICY)
        self.dana = self.gate.approver("dana")
        self.tools = {tool.__name__: tool for tool in Scene(str(world.folder)).tools()}

    def calls(self):
        self.gate.connection.transport.refresh()
        return list({call.id: call for call in self.gate.calls()}.values())

    def states(self):
        return [call.state for call in self.calls()]

    def amounts(self):
        return [effect["amount"] for effect in self.world.effects("refund")]

    def approve(self):
        (held,) = self.dana.pending()
        self.dana.approve(held)


def refund(amount, id="c1"):
    return [id, "refund", {"order": "o-1", "amount": amount}]


def lookup(what, id="c1"):
    return [id, "lookup", {"what": what}]
