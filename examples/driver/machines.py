class Machine:
    def send(self, name, data):
        getattr(self, f"on_{name}")(**data)
