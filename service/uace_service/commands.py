"""The processes behind `uace api`, `uace migrate` and `uace keys`. The CLI parses users' arguments."""

import argparse
import sys

from uace_service import process
from uace_service.backend import open_backend
from uace_service.settings import load_settings
from uace_service.store import keys
from uace_service.store.schema import check_schema, migrate


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("command", choices=["api", "check", "migrate", "create-key", "list-keys", "revoke-key"])
    parser.add_argument("--value")
    parser.add_argument("--embedded", action="store_true")
    arguments = parser.parse_args()
    backend = open_backend(load_settings())

    # A first key can be made before `uace serve` has ever run.
    if arguments.command == "migrate" or (arguments.command == "create-key" and not backend.settings.database_url):
        migrate(backend.db)
        backend.broker.declare()
    check_schema(backend.db)
    match arguments.command:
        case "api":
            from uace_service.server import serve  # The other commands do not pay for its imports.

            serve(backend, int(arguments.value), embedded=arguments.embedded)
        case "check":
            backend.check()
        case "create-key":
            print(keys.create(backend.db, arguments.value))
            print("This key is shown only once. From now on, every request needs a key.", file=sys.stderr)
        case "list-keys":
            for key in keys.list_all(backend.db):
                print(key.id, key.owner, f"{key.created_at:%Y-%m-%d}", "revoked" if key.revoked_at else "active")
        case "revoke-key":
            keys.revoke(backend.db, arguments.value)


if __name__ == "__main__":
    process.run(main)
