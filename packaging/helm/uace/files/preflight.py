"""Check the settings before `helm install` or `helm upgrade` changes anything. It runs in the new image."""

import sys

from psycopg.conninfo import conninfo_to_dict

from uace_service.settings import ServiceSettings

settings = ServiceSettings.load()
if not (settings.database_url and settings.broker_url):
    sys.exit("The Secret needs UACE_DATABASE_URL and UACE_BROKER_URL, or each pod would have a database of its own.")

if "--keda" in sys.argv:
    if not settings.database_url.startswith(("postgres://", "postgresql://")):
        sys.exit("KEDA reads UACE_DATABASE_URL too, so it must start with postgresql://.")
    for host in str(conninfo_to_dict(settings.database_url).get("host", "")).split(","):
        if "." not in host and ":" not in host:
            sys.exit(
                f"KEDA connects to Postgres from its own namespace, where it cannot find the host {host!r}. "
                "Give the full name in UACE_DATABASE_URL, such as postgres.NAMESPACE.svc.cluster.local."
            )
