"""Django's settings for the databases in SITE_DATABASES. As a program, it fills the default one."""

import json
import os

INSTALLED_APPS = ["eventsourcing_django"]
DATABASES = json.loads(os.environ["SITE_DATABASES"])
DATABASE_ROUTERS = [f"{__name__}.Router"] if "SITE_ROUTE" in os.environ else []


class Router:
    def db_for_read(self, model, **hints):
        return os.environ["SITE_ROUTE"]


if __name__ == "__main__":
    import django
    from django.core.management import call_command

    from tests.aggregates.models import OddlyNamed, fill_meters, write_neighbours

    django.setup()
    call_command("migrate", verbosity=0)
    write_neighbours(env := {"PERSISTENCE_MODULE": "eventsourcing_django"})
    fill_meters(OddlyNamed(env), ["peat"])
