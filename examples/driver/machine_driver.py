from lzreplay.adapter import Driver


class MachineDriver(Driver):
    @classmethod
    def accepts(cls, subject):
        return isinstance(subject, type) and hasattr(subject, "send")

    def replay(self, run):
        run.follow(self.subject, apply=lambda machine, event: machine.send(event.name, event.payload))
